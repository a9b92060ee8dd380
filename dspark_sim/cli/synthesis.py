"""`trace synth`."""

import re
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Option

from dspark_sim.cli.console import say, warn
from dspark_sim.cli.out_paths import refuse_existing
from dspark_sim.errors import InputError
from dspark_sim.limits import MAX_GAMMA

if TYPE_CHECKING:
    from dspark_sim.traces.recipe import Recipe

_USUAL_GAMMA = 7


def synth(
    out: Annotated[Path, Option(metavar="FILE", help="The trace: .parquet or .csv.")],
    file: Annotated[
        Path | None,
        Argument(help="vLLM's /metrics text or log, a `vllm bench serve` result, or a recipe."),
    ] = None,
    survival: Annotated[
        str | None, Option(metavar="A,B,…", help="Chance that the first 1, 2, … drafts survive.")
    ] = None,
    conditional: Annotated[
        str | None, Option(metavar="A,B,…", help="Chance of each draft, given those before it.")
    ] = None,
    accept_len: Annotated[
        float | None, Option(help="Tokens emitted per round, the bonus included.")
    ] = None,
    gamma: Annotated[
        int | None,
        Option(min=1, max=MAX_GAMMA, help="Drafts behind an accepted length [default: 7]."),
    ] = None,
    auc: Annotated[
        float | None,
        Option(help="Discrimination at position 1: 0.5 to 0.99 [default: DSpark's spread]."),
    ] = None,
    overconfidence: Annotated[
        float | None, Option(help="Multiplies the confidences' log-odds [default: 1].")
    ] = None,
    bias: Annotated[float | None, Option(help="Is added to their log-odds [default: 0].")] = None,
    responses: Annotated[int | None, Option(help="Of about 256 tokens [default: 256].")] = None,
    seed: Annotated[int | None, Option(help="[default: 0]")] = None,
) -> None:
    """Generate a dense trace from summary figures."""
    from dspark_sim.cli.traces import print_statistics, save_trace
    from dspark_sim.files.document import Document
    from dspark_sim.traces.files import check_trace_suffix
    from dspark_sim.traces.recipe import Recipe, generate

    check_trace_suffix(out)
    refuse_existing(out)
    if sum(source is not None for source in (file, survival, conditional, accept_len)) != 1:
        raise InputError(
            "give exactly one of --survival, --conditional, --accept-len and a file of metrics, "
            "such as --survival 0.8,0.6,0.45."
        )
    if file:
        recipe = _recipe_from_file(file, gamma)
    else:
        recipe = _recipe_from_flags(survival, conditional, accept_len, gamma)
    document = Document(recipe.model_dump(), "trace synth")
    options = {"auc": auc, "overconfidence": overconfidence, "bias": bias}
    for key, value in (options | {"responses": responses, "seed": seed}).items():
        if value is not None:
            document.data[key], document.overrides[(key,)] = value, f"--{key}"
    recipe = document.validate(Recipe)
    trace = generate(recipe, str(file or "--auc"))
    if gamma not in (None, trace.gamma):
        stated = f"{file} states" if file else "the figures cover"
        raise InputError(f"--gamma: is {gamma}, but {stated} {trace.gamma} drafts. Leave it out.")
    save_trace(trace, out)
    print_statistics(trace, str(out))
    say(f"Wrote {out}.")


def _recipe_from_flags(
    survival: str | None, conditional: str | None, accept_len: float | None, gamma: int | None
) -> "Recipe":
    from dspark_sim.traces.summary import check_survival, survival_from_conditional

    if accept_len is not None:
        figures = _one_length(accept_len, gamma, "--accept-len")
        return _recipe(figures, source="Generated from one accepted length.")
    if survival is not None:
        check_survival(rates := _rates(survival, "--survival"), "--survival")
        return _recipe({"survival": rates}, source="Generated from survival by position.")
    survival_from_conditional(rates := _rates(conditional or "", "--conditional"), "--conditional")
    return _recipe({"conditional": rates}, source="Generated from conditional rates.")


def _recipe_from_file(path: Path, gamma: int | None) -> "Recipe":
    from dspark_sim.traces.engine_metrics import read_reported
    from dspark_sim.traces.files import RECIPE_SUFFIXES
    from dspark_sim.traces.recipe import read_recipe

    if path.suffix.lower() in RECIPE_SUFFIXES:
        return read_recipe(path)
    reported = read_reported(path)
    figures: dict[str, Any] = {"survival": reported.survival}
    if reported.accept_len is not None:
        gamma = reported.gamma or gamma
        figures = _one_length(reported.accept_len, gamma, f"{path}: the accepted length")
    for caveat in (caveats := reported.caveats()):
        warn(f"{path}: {caveat}")
    source = f"Generated from {reported.source}."
    return _recipe(figures, source=source, model=reported.model, caveats=caveats)


def _one_length(accept_len: float, gamma: int | None, place: str) -> dict[str, Any]:
    from dspark_sim.traces.summary import survival_from_length

    if (gamma or 0) > MAX_GAMMA:
        raise InputError(f"{place}: is of {gamma} drafts, over the limit of {MAX_GAMMA}. Check it.")
    survival_from_length(accept_len, gamma or _USUAL_GAMMA, place)
    if gamma is None:
        warn(f"{_USUAL_GAMMA} drafts per round are assumed. Give --gamma if there were not.")
    return {"accept_len": accept_len, "gamma": gamma or _USUAL_GAMMA}


def _recipe(figures: dict[str, Any], **provenance: Any) -> "Recipe":
    from dspark_sim.traces.recipe import Recipe
    from dspark_sim.traces.trace import DEFAULT_DOMAIN

    domains = {DEFAULT_DOMAIN: figures}
    return Recipe.model_validate({"version": 1, "domains": domains, "provenance": provenance})


def _rates(text: str, flag: str) -> list[float]:
    try:
        return [float(rate) for rate in re.split(r"\s*,\s*|\s+", text.strip("[] "))]
    except ValueError:
        raise InputError(
            f"{flag}: '{text:.60}' is not a list of numbers. Write it like 0.8,0.6,0.45."
        ) from None
