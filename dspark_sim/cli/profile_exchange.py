"""`profile import` and `profile export`."""

from enum import StrEnum
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from dspark_sim.cli.console import say, warn
from dspark_sim.cli.out_paths import refuse_existing
from dspark_sim.cli.profile_view import (
    CONTEXT_TOKENS,
    GAMMA,
    MOST_REQUESTS,
    Context,
    Gamma,
    ProfileName,
    ProfileOut,
    print_profile,
    warn_about,
)


class Kind(StrEnum):
    measured = "measured"
    published = "published"
    synthetic = "synthetic"


class Format(StrEnum):
    additive = "sglang-additive"
    sps = "sglang-sps"


def import_(
    file: Annotated[
        Path, Argument(help="An SGLang table, its .rounds.jsonl, or a CSV of tokens and ms.")
    ],
    out: ProfileOut,
    gpus: Annotated[int | None, Option(min=1, help="Per replica, or per DP rank.")] = None,
    model: Annotated[str | None, Option(help="The target model, for the record.")] = None,
    hardware: Annotated[str | None, Option(help="The GPUs, for the record.")] = None,
    kind: Annotated[Kind | None, Option(help="Where the times came from.")] = None,
    kv_tokens: Annotated[int | None, Option(min=1, help="The KV pool.")] = None,
    graph_limit: Annotated[
        int | None, Option(min=1, help="Listed sizes up to this are CUDA graphs.")
    ] = None,
    column: Annotated[str | None, Option(help="CSV: the column of milliseconds.")] = None,
    includes_drafting: Annotated[
        bool, Option("--includes-drafting", help="CSV: the times are whole speculative steps.")
    ] = False,
    as_planner: Annotated[
        bool,
        Option(
            "--as-planner", help="Read a table as SGLang's scheduler does, for planner_profile."
        ),
    ] = False,
) -> None:
    """Make a profile from another program's cost table."""
    from dspark_sim.profiles.exchange.importing import Reading, import_profile
    from dspark_sim.profiles.files import write_profile

    def given(**options: Any) -> dict[str, Any]:
        return {key: value for key, value in options.items() if value is not None}

    refuse_existing(out)
    profile = import_profile(
        file,
        Reading(as_planner, column, includes_drafting),
        given(gpus=gpus, kv_tokens=kv_tokens, graph_limit=graph_limit),
        given(model=model, hardware=hardware, kind=kind and kind.value),
    )
    write_profile(profile, out)
    print_profile(profile, str(out))
    say(f"Wrote {out}.")


def export(
    profile: ProfileName,
    out: Annotated[Path, Option(metavar="FILE", help="The table, as JSON.")],
    format_: Annotated[
        Format, Option("--format", help="By requests and tokens, or by tokens alone.")
    ] = Format.additive,
    max_requests: Annotated[
        int, Option(min=1, max=MOST_REQUESTS, help="SGLang's --max-running-requests, per DP rank.")
    ] = 256,
    gamma: Gamma = GAMMA,
    context: Context = CONTEXT_TOKENS,
) -> None:
    """Write a cost table for SGLang's DSpark scheduler."""
    from dspark_sim.files.bundled import locate
    from dspark_sim.files.writing import write_bytes
    from dspark_sim.profiles.decoding import examine, planning_doubts
    from dspark_sim.profiles.exchange.exporting import export_doubts, export_table
    from dspark_sim.profiles.files import read_profile

    refuse_existing(out)
    costs = read_profile(locate("profile", profile))
    table = export_table(costs, format_.value, max_requests, gamma, context)
    write_bytes(out, f"{table.model_dump_json()}\n".encode())

    for caveat in costs.provenance.caveats:
        warn(f"The profile '{profile}': {caveat}")
    fullest = examine(costs, [max_requests], gamma, context)
    lacks = export_doubts(costs, format_.value, max_requests)
    warn_about(profile, [*costs.doubts(), *planning_doubts(costs, fullest), *lacks])
    at_context = f", at {context:,} tokens of context" if costs.kv_read_ms_per_token else ""
    say(f"Wrote {out}, for up to {max_requests:,} requests of {gamma} drafts{at_context}.")
    say("In SGLang, set SGLANG_RAGGED_VERIFY_MODE=compact and pass")
    say(f"  --speculative-dspark-sps-table-path {out}")
