"""`plan`, on an experiment or on a model, GPUs, traffic and an SLO."""

from dataclasses import fields, replace
from pathlib import Path
from typing import Annotated, Any

import typer
from typer import Argument, Option

from dspark_sim.cli.console import say, show_table
from dspark_sim.cli.options import NoReport, Overrides, Scheduler, Workers, show_opening, simulating
from dspark_sim.errors import InputError

_INFEASIBLE = 1  # an exit status
_FIRST_SESSIONS = 16  # a replica: where the search for the highest load starts


def _text(metavar: str, meaning: str) -> Any:
    return Option(metavar=metavar, help=meaning)


def plan(
    experiment: Annotated[
        str | None,
        Argument(
            help="A YAML file, or a bundled name. Or give --model, --gpu, traffic and limits."
        ),
    ] = None,
    model: Annotated[str | None, _text("NAME", "A name, a folder or a config file.")] = None,
    gpu: Annotated[
        str | None, _text("NAME[=PRICE],…", "GPUs to choose from, with prices by the hour.")
    ] = None,
    tp: Annotated[str | None, _text("N,…", "Tensor parallelism [default: auto].")] = None,
    weights: Annotated[str | None, _text("TYPE", "Such as fp8 [default: the config's].")] = None,
    kv: Annotated[str | None, _text("TYPE", "The KV's type [default: auto].")] = None,
    engine: Annotated[str | None, _text("NAME", "Such as sglang [default: vllm].")] = None,
    arrivals: Annotated[str | None, _text("FILE", "A log of requests to replay.")] = None,
    sessions: Annotated[str | None, _text("PATH", "A file or folder of sessions.")] = None,
    concurrency: Annotated[int | None, Option(help="Sessions in progress.")] = None,
    host_kv_tokens: Annotated[int | None, Option(help="Cached in a replica's host memory.")] = None,
    rate: Annotated[float | None, Option(help="Requests or sessions a second.")] = None,
    requests: Annotated[
        int | None, Option(help="How many to measure. Alone, an offline batch of that size.")
    ] = None,
    input_tokens: Annotated[int | None, Option(help="Of each request.")] = None,
    output_tokens: Annotated[int | None, Option(help="Of each request.")] = None,
    lengths: Annotated[str | None, _text("FILE", "A log to draw the lengths from.")] = None,
    user_tok_s: Annotated[float | None, Option(help="The lowest speed for a request.")] = None,
    ttft_ms: Annotated[float | None, Option(help="The longest time to the first token.")] = None,
    itl_ms: Annotated[float | None, Option(help="The longest gap between chunks.")] = None,
    e2e_ms: Annotated[float | None, Option(help="The longest time to the last token.")] = None,
    deadline_s: Annotated[float | None, Option(help="When a batch must have ended.")] = None,
    attainment: Annotated[
        float | None, Option(help="The share that must meet the limits [default: 0.95].")
    ] = None,
    window_s: Annotated[float | None, Option(help="And do so in every window this long.")] = None,
    drafter: Annotated[
        str | None,
        _text("KIND,…", "Of none, mtp, eagle and dspark [default: mtp or eagle, and dspark]."),
    ] = None,
    trace: Annotated[str | None, _text("FILE", "Your drafter's trace.")] = None,
    accept_len: Annotated[float | None, Option(help="Or its accepted length.")] = None,
    gamma: Annotated[int | None, Option(help="The drafts of --accept-len [default: 3].")] = None,
    disaggregate: Annotated[
        bool, Option("--disaggregate", help="Also try separate prefill and decode pools.")
    ] = False,
    busiest_s: Annotated[
        float | None, Option(help="Plan on the busiest window of this length alone.")
    ] = None,
    out: Annotated[
        Path | None, Option(metavar="DIR", help="Results folder [default: results/NAME-plan].")
    ] = None,
    overrides: Overrides = None,
    replicas: Annotated[
        int | None, Option(min=1, help="Take this fleet as given, and find its highest load.")
    ] = None,
    workers: Workers = None,
    scheduler: Scheduler = None,
    no_report: NoReport = False,
) -> None:
    """Find the cheapest fleet that meets the SLO."""
    arguments: dict[str, Any] = locals() | {"disaggregate": disaggregate or None}

    from dspark_sim import workflows
    from dspark_sim.experiment.inputs import open_experiment
    from dspark_sim.report.plan_tables import discard_summary, plan_tables
    from dspark_sim.studies.planning.cases import list_cases
    from dspark_sim.studies.planning.question import (
        Question,
        experiment_bytes,
        left_out,
        open_question,
    )
    from dspark_sim.studies.planning.results import raise_if_any_failed

    question = Question(**{field.name: arguments[field.name] for field in fields(Question)})
    if sessions and replicas and concurrency is None and rate is None:
        question = replace(question, concurrency=_FIRST_SESSIONS * replicas)
    assignments = [*(overrides or ())]
    assignments += [] if replicas is None else ["plan.find=load", f"cluster.replicas={replicas}"]
    assignments += [] if busiest_s is None else [f"plan.busiest_s={busiest_s}"]
    if experiment is None:
        inputs = open_question(question, assignments)
    elif question.given:
        cause = "is for planning without an experiment. Change the experiment with --set."
        raise InputError(f"{question.given[0]}: {cause}")
    else:
        inputs = open_experiment(experiment, assignments)
    choices = list_cases(inputs)
    choices.discarded.extend(left_out(question))
    folder = out or Path("results") / f"{inputs.name}-plan"
    text = experiment_bytes(inputs) if experiment is None else None
    with simulating(choices.cases[0].inputs, workers, scheduler) as options:
        plan_run = workflows.plan(choices, folder, options, report=not no_report, experiment=text)

    found = plan_run.plan
    show_opening(plan_run.inputs, found.warnings, folder / "plan.csv")
    for table in plan_tables(plan_run):
        show_table(*table)
    if found.discarded is not None:
        say(f"{discard_summary(found.discarded)} {folder / 'discarded.csv'} says why.\n")
    say(*found.answer)
    if not no_report:
        say(f"Report: {folder / 'report.html'}")
    if found.commands:
        say("", *found.commands.split("\n"))
    raise_if_any_failed(plan_run.verdicts)
    if not found.feasible:
        raise typer.Exit(_INFEASIBLE)
