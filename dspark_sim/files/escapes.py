"""Users' text, made safe for a terminal, a log or a line of a script. Nothing in it is hidden."""

import os
import re
import shlex

# Controls, line and paragraph breaks, changes of direction, and what UTF-8 or XML cannot hold.
_UNPRINTABLE = re.compile(
    r"[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff\ufffe\uffff]"
)


def printable(text: str) -> str:
    """One line, with Python's escapes for the characters that would act instead of show."""
    return _UNPRINTABLE.sub(lambda found: ascii(found[0])[1:-1], text)


def shell_word(text: str) -> str:
    """One printable line that a shell reads back as `text`."""
    if not _UNPRINTABLE.search(text):
        return shlex.quote(text)
    plain = {byte for byte in range(0x20, 0x7F) if chr(byte) not in "\\'"}
    spelled = (chr(byte) if byte in plain else f"\\{byte:03o}" for byte in os.fsencode(text))
    return f"$'{''.join(spelled)}'"
