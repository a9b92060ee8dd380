"""Tuned settings as tables and text."""

import math
from collections.abc import Iterator

from dspark_sim.experiment.grid import describe
from dspark_sim.files.escapes import printable
from dspark_sim.metrics.intervals import Change
from dspark_sim.metrics.summary import METRIC_NAMES
from dspark_sim.report.tables import TextTable
from dspark_sim.studies.tuning.tuner import Advice, Load, Tuning


def opening(tuning: Tuning) -> list[str]:
    source, (chosen_on, measured_on) = tuning.source, tuning.seeds
    drafter = f"the {source.drafter.kind} drafter" if source.drafter.has_model else "n-gram lookup"
    return [
        f"Tuned for {drafter} and the trace '{source.trace_name}', "
        f"{source.reason}, with up to {source.trace.gamma} drafts.",
        f"Settings were chosen on seed {chosen_on}. Gains were simulated on seed {measured_on}, "
        "with paired 95% intervals. No engine was run.",
        "Each engine's settings, and what they are compared with, ran under that engine's "
        "batching. best-length ran under the experiment's.",
    ]


def gain_tables(advice: Advice, load_axis: str) -> Iterator[TextTable]:
    first = advice.loads[0]
    panel = f" ({describe(first.plain.point.panel)})" if first.plain.point.panel else ""
    for index, reference in enumerate(first.references):
        rows = []
        for load in advice.loads:
            against = load.references[index]
            gains = [own.gain(against.objective, index) for own in load.settings.values()]
            cells = [f"{load.value:g}", METRIC_NAMES[against.objective], str(load.length)]
            rows.append(cells + [gain.describe() for gain in gains])
        name = reference.point.variant.label if index else "plain decoding"
        headings = [load_axis, "gain in", "best length", *first.settings]
        yield TextTable(f"Predicted gain over {name}{panel}", headings, rows)


def break_even(tuning: Tuning, advice: Advice) -> str:
    axis, loads = tuning.sweep.load_axis, advice.loads

    def evidence(load: Load) -> str:
        gain, length = _drafting_gain(load), load.drafting.trial.length
        caveat = "" if _is_confirmed(load) else ", too close to call"
        if math.isnan(gain.ci95):
            caveat = ", from one repeat"
        return f"length {length} gives {gain.describe()} at {load.value:g}{caveat}"

    paying = [index for index, load in enumerate(loads) if load.length]
    if not paying:
        text = f"Speculation at a fixed length pays at no {axis} tried: {evidence(loads[0])}."
    elif (last := loads[paying[-1]]) is loads[-1]:
        verb = "still pays" if _is_confirmed(last) else "may still pay"
        text = f"Speculation {verb} at the highest {axis} tried: {evidence(last)}."
    else:
        after = loads[paying[-1] + 1]
        text = (
            f"Speculation at a fixed length stops paying between {axis} {last.value:g} and "
            f"{after.value:g}: {evidence(last)}, and {evidence(after)}."
        )
    if gaps := [f"{load.value:g}" for load in loads[: max(paying, default=0)] if not load.length]:
        text += f" Below that, it does not pay at {', '.join(gaps)}."
    if len(loads) == 1 and loads[0].plain.is_batch:
        trials = {"plain decoding": loads[0].plain}
        trials |= {name: own.trial for name, own in loads[0].settings.items()}
        ends = (f"{trial.mean('duration_s'):,.1f} s with {name}" for name, trial in trials.items())
        text += f" The last request ends after {', '.join(ends)}."
    if tuning.source.drafter.is_uncharged(loads[0].plain.point.scenario.profile):
        text += (
            f" But the profile has no {tuning.source.drafter.kind} draft cost, so the true "
            "load cannot be given: it may be lower, and these gains are upper bounds."
        )
    return text


def settings_lines(advice: Advice) -> Iterator[str]:
    """Everything but the commands is a shell comment."""
    for config in advice.configs:
        losses = [
            f"{load.value:g}"
            for load in advice.loads
            if load.by_config[config.name].gain(load.plain.objective).mean < -0.01
        ]
        notes = [f"Over 1% worse than plain decoding at load {', '.join(losses)}."] * bool(losses)
        yield f"# {config.name}: {config.title}"
        yield config.command.text
        yield from map(_comment, notes + config.command.notes + config.notes)
        yield ""
    yield from map(_comment, advice.withheld)


def settings_bytes(tuning: Tuning) -> bytes:
    lines = list(map(_comment, opening(tuning)))
    for advice in tuning.advice:
        panel = describe(advice.loads[0].plain.point.panel)
        lines += [
            "",
            *[_comment(f"For {panel}")] * bool(panel),
            _comment(break_even(tuning, advice)),
            "",
        ]
        lines += settings_lines(advice)
    return ("\n".join(lines).rstrip() + "\n").encode()


def _comment(text: str) -> str:
    return f"# {printable(text)}"


def _is_confirmed(load: Load) -> bool:
    """Whether the second seed bears out the choice of drafting or not, beyond its noise."""
    gain = _drafting_gain(load)
    return (gain.mean if load.length else -gain.mean) > gain.ci95


def _drafting_gain(load: Load) -> Change:
    return load.drafting.gain(load.plain.objective)
