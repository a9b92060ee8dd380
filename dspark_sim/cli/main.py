"""The `dspark-sim` process: its streams, its interrupts and its exit status.

The commands are imported inside `main`, so that Ctrl-C is handled while they load.
"""

import gc
import io
import os
import signal
import sys
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stderr, redirect_stdout
from pathlib import Path
from typing import Any, TextIO, cast

from dspark_sim.errors import OUT_OF_MEMORY, InputError, is_out_of_memory

BAD_INPUT = 2
NO_MEMORY = 3
INTERRUPTED = 130
TERMINATED = 143
_USUAL: dict[int, Any] = {signal.SIGINT: signal.default_int_handler, signal.SIGTERM: signal.SIG_DFL}
_NO_MEMORY_MESSAGE = (
    f"error: dspark-sim {OUT_OF_MEMORY}. Give it more, or ask for less: fewer --workers, fewer "
    "requests, a window of a large log, or no --records."
)
_OBJECTS_PER_COLLECTION = 100_000  # Python's default collects again and again during imports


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


def main() -> None:
    """Exit status: 0 done, 1 a failed check or plan, 2 bad input, 3 no memory, or a signal's."""
    stopped_by: int | None = None

    def interrupt(number: int, _: object) -> None:
        """SIGTERM unwinds as Ctrl-C does, or the workers would outlive the command."""
        nonlocal stopped_by
        stopped_by = number
        raise KeyboardInterrupt

    def exit_on_swallowed_interrupt(unraisable: "sys.UnraisableHookArgs") -> None:
        """One inside the compiler's C callbacks would be lost, and break the compile."""
        if unraisable.exc_type is KeyboardInterrupt:
            os._exit(TERMINATED if stopped_by == signal.SIGTERM else INTERRUPTED)
        sys.__unraisablehook__(unraisable)

    gc.set_threshold(_OBJECTS_PER_COLLECTION)
    sys.unraisablehook = exit_on_swallowed_interrupt
    handled = [number for number, usual in _USUAL.items() if signal.getsignal(number) is usual]
    try:
        for number in handled:
            signal.signal(number, interrupt)
        _run_command()
    except BaseException as error:
        # A library that is interrupted while it loads raises an error of its own instead.
        if stopped_by == signal.SIGTERM:
            sys.exit(TERMINATED)
        if stopped_by or isinstance(error, KeyboardInterrupt):
            sys.exit(INTERRUPTED)
        if isinstance(error, Exception) and is_out_of_memory(error):
            print(_NO_MEMORY_MESSAGE, file=sys.stderr)  # the console may be what failed to load
            sys.exit(NO_MEMORY)
        raise
    finally:
        for number in handled:
            signal.signal(number, _USUAL[number])


def _run_command() -> None:
    from dspark_sim.cli.app import app
    from dspark_sim.cli.console import show_error

    with guarded_streams() as output:
        try:
            try:
                app(prog_name="dspark-sim")
            except SystemExit:
                output.raise_if_any_was_lost()
                raise
        except InputError as error:
            if is_out_of_memory(error):
                raise
            show_error(str(error))
            if OUT_OF_MEMORY in str(error):  # a point that failed
                sys.exit(NO_MEMORY)
            sys.exit(BAD_INPUT)
