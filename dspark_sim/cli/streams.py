"""Standard streams whose failure, as after `| head`, stops no command before its work is done."""

import io
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stderr, redirect_stdout
from pathlib import Path
from typing import Any, TextIO, cast

from dspark_sim.errors import InputError


class GuardedStream:
    """Discards whatever is written after a failure."""

    def __init__(self, stream: TextIO) -> None:
        if isinstance(stream, io.TextIOWrapper) and stream.errors != "backslashreplace":
            stream.reconfigure(errors="replace")  # a terminal may not be able to show ± or γ
        self._stream = stream
        self._failure: OSError | None = None

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)

    def write(self, text: str) -> int:
        with self._guarded():
            self._stream.write(text)
        return len(text)

    def flush(self) -> None:
        with self._guarded():
            self._stream.flush()

    def raise_if_any_was_lost(self) -> None:
        """A reader that has left wanted no more, so that is no loss."""
        self.flush()
        if self._failure and not isinstance(self._failure, BrokenPipeError):
            raise InputError(
                f"standard output: cannot be written: {self._failure.strerror}. What was printed "
                "is cut short. Send it to another place."
            )

    @contextmanager
    def _guarded(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            self._failure = error
            with Path(os.devnull).open("wb") as nowhere:  # for what is still buffered, too
                os.dup2(nowhere.fileno(), self._stream.fileno())


@contextmanager
def guarded_streams() -> Iterator[GuardedStream]:
    """Yields standard output. Python has None for a stream that was closed from the start."""
    with Path(os.devnull).open("w") as nowhere:
        output, errors = (GuardedStream(stream or nowhere) for stream in (sys.stdout, sys.stderr))
        with redirect_stdout(cast(TextIO, output)), redirect_stderr(cast(TextIO, errors)):
            try:
                yield output
            finally:
                output.flush()
