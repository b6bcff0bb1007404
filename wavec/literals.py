"""Values as people type them on a command line or into an environment variable."""

import re
from contextlib import suppress

from wavec.usage import UsageError

Literal = bool | int | float | str | tuple["Literal", ...] | None

_WORDS = {"true": True, "false": False, "none": None}


def parse_literal(text: str) -> Literal:
    """A number, `true`, `false`, `none` or a list such as `64,-1`. Anything else stays text."""
    text = text.strip()
    if "," in text:
        return tuple(parse_literal(part) for part in text.strip("()[]").rstrip(",").split(","))
    with suppress(ValueError):
        return int(text, 16 if text.lstrip("+-").lower().startswith("0x") else 10)
    if text.lstrip("+-").isdecimal():  # Python converts only so many digits, and as a float it would be inf
        raise UsageError(f"an integer of {len(text)} digits is too large")
    with suppress(ValueError):
        return float(text)
    return _WORDS.get(text.lower(), text)


def parse_assignment(text: str) -> tuple[str, Literal]:
    name, _, value = (part.strip() for part in text.partition("="))
    if not (name.isidentifier() and value):
        raise UsageError(f"expected NAME=VALUE, not {text!r}")
    return name, parse_literal(value)


def parse_assignments(text: str) -> dict[str, Literal]:
    """Several of them, with commas or spaces between."""
    return dict(map(parse_assignment, re.sub(r"\s*=\s*", "=", text).replace(",", " ").split()))
