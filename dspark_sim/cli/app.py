"""The commands of `dspark-sim`, in the order in which `--help` lists them."""

from collections.abc import Callable
from typing import Annotated

import typer

from dspark_sim import __version__
from dspark_sim.cli import drafters, experiments, planning, profiles, studies, traces

app = typer.Typer(
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)


def _add_group(name: str, summary: str, *commands: Callable[..., None]) -> None:
    app.add_typer(_register(typer.Typer(no_args_is_help=True, help=summary), *commands), name=name)


def _register(group: typer.Typer, *commands: Callable[..., None]) -> typer.Typer:
    for command in commands:
        group.command(command.__name__.removesuffix("_"))(command)
    return group


_register(app, experiments.run, experiments.list_, experiments.init, experiments.schema)
_register(
    app,
    studies.validate,
    studies.audit,
    planning.plan,
    studies.arrivals,
    studies.tune,
    studies.check,
)
_add_group(
    "trace",
    "What a drafter proposed, and what survived.",
    traces.import_,
    traces.synth,
    traces.inspect,
    traces.calibrate,
    traces.record,
)
_add_group("drafter", "Drafters for a target model that has none.", drafters.train)
_add_group(
    "profile",
    "What a step costs.",
    profiles.estimate,
    profiles.show,
    profiles.import_,
    profiles.export,
    profiles.compose,
    profiles.fit,
    profiles.measure,
)


def _print_version(wanted: bool) -> None:
    if wanted:
        print(f"dspark-sim {__version__}")
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[
        bool,
        typer.Option("--version", callback=_print_version, is_eager=True, help="Show the version."),
    ] = False,
) -> None:
    """Predict how speculative decoding behaves in a serving cluster.

    Start with: dspark-sim run v4-flash
    """
