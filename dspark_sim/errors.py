"""The one exception that means "the input is wrong", and helpers to word it."""

import difflib
import errno
from collections.abc import Iterable

# The command line gives any error that says this an exit status of its own.
OUT_OF_MEMORY = "ran out of memory"
# A library that cannot be loaded, a thread that cannot start, and C++ say so only in words.
_MEMORY_WORDS = (
    "failed to map segment",
    "annot allocate memory",
    "can't start new thread",
    "bad_alloc",
)


class InputError(ValueError):
    """Bad input. The message names the file, the place, the cause and the fix."""


def is_out_of_memory(error: BaseException | None) -> bool:
    """Whether that is the error, or what led to it."""
    if error is None:
        return False
    if isinstance(error, MemoryError) or getattr(error, "errno", None) == errno.ENOMEM:
        return True
    is_worded = not isinstance(error, InputError) and any(w in str(error) for w in _MEMORY_WORDS)
    return is_worded or is_out_of_memory(error.__context__)


def suggest(word: str, choices: Iterable[str]) -> str:
    """A sentence offering the nearest of `choices`, or all of them when none is near."""
    known = sorted(choices)
    nearest = difflib.get_close_matches(word.lower(), known, n=1)
    if nearest:
        return f"Did you mean '{nearest[0]}'?"
    return f"Choose from: {', '.join(known)}."
