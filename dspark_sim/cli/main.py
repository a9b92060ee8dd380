"""The `dspark-sim` process: its streams, its interrupts and its exit status.

The commands are imported inside `main`, so that Ctrl-C is handled while they load.
"""

import gc
import os
import signal
import sys

BAD_INPUT = 2
INTERRUPTED = 130
_OBJECTS_PER_COLLECTION = 100_000  # Python's default collects again and again during imports


def main() -> None:
    """Exit status: 0 done, 1 a failed check or no feasible plan, 2 bad input, 130 interrupted."""
    was_interrupted = False

    def interrupt(*_: object) -> None:
        nonlocal was_interrupted
        was_interrupted = True
        raise KeyboardInterrupt

    gc.set_threshold(_OBJECTS_PER_COLLECTION)
    sys.unraisablehook = _exit_on_swallowed_interrupt
    is_heard = signal.getsignal(signal.SIGINT) is signal.default_int_handler
    try:
        if is_heard:
            signal.signal(signal.SIGINT, interrupt)
        _run_command()
    except BaseException as error:
        # A library that is interrupted while it loads raises an error of its own instead.
        if was_interrupted or isinstance(error, KeyboardInterrupt):
            sys.exit(INTERRUPTED)
        raise
    finally:
        if is_heard:
            signal.signal(signal.SIGINT, signal.default_int_handler)


def _run_command() -> None:
    from dspark_sim.cli.app import app
    from dspark_sim.cli.console import show_error
    from dspark_sim.cli.streams import guarded_streams
    from dspark_sim.errors import InputError

    with guarded_streams() as output:
        try:
            try:
                app(prog_name="dspark-sim")
            except SystemExit:
                output.raise_if_any_was_lost()
                raise
        except InputError as error:
            show_error(str(error))
            sys.exit(BAD_INPUT)


def _exit_on_swallowed_interrupt(unraisable: "sys.UnraisableHookArgs") -> None:
    """Ctrl-C inside one of the compiler's C callbacks would be lost, and break the compile."""
    if unraisable.exc_type is KeyboardInterrupt:
        os._exit(INTERRUPTED)
    sys.__unraisablehook__(unraisable)
