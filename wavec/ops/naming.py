"""Errors in the words of the function that the user called."""

import re
from collections.abc import Callable
from functools import wraps
from typing import ParamSpec, TypeVar

from wavec.errors import Error, KernelFault
from wavec.plans.library import OPS

Parameters = ParamSpec("Parameters")
Result = TypeVar("Result")
_WORD = r"\w+\b(?!\()"  # a call in a message is advice, and names the function that it means


def named(**parameters: str) -> Callable[[Callable[Parameters, Result]], Callable[Parameters, Result]]:
    """Each keyword is a record's name for an input, and its value is the decorated function's."""

    def decorate(function: Callable[Parameters, Result]) -> Callable[Parameters, Result]:
        words = {op.name: function.__name__ for op in OPS} | parameters

        @wraps(function)
        def call(*args: Parameters.args, **keywords: Parameters.kwargs) -> Result:
            try:
                return function(*args, **keywords)
            except Error as error:
                if error.location is None and not isinstance(error, KernelFault):  # those are a kernel's
                    error.message = re.sub(_WORD, lambda word: words.get(word[0], word[0]), error.message)
                    error.args = (error.message,)
                raise

        return call

    return decorate
