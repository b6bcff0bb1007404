"""Lets `flex_attention` trace a function that is written with the language's element-wise functions."""

import functools
from collections.abc import Callable
from typing import Any, TypeVar, cast

Function = TypeVar("Function", bound=Callable[..., Any])


def overridable(function: Function) -> Function:
    """An operand whose class has `__wavec_function__` takes the call over, as with NumPy's protocols."""

    @functools.wraps(function)
    def call(*args: Any, **keywords: Any) -> Any:
        for each in (*args, *(item for arg in args if type(arg) is tuple for item in arg)):
            if hasattr(type(each), "__wavec_function__"):
                return each.__wavec_function__(function.__name__, args, keywords)
        return function(*args, **keywords)

    return cast(Function, call)
