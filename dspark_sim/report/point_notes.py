"""What a reader of one point should know: its settings, and the warnings that concern it."""

from collections.abc import Iterator

import pandas as pd

from dspark_sim.experiment.points.sweep import Point
from dspark_sim.experiment.results.assumptions import about_ranges
from dspark_sim.experiment.results.comparison import held_back, too_few_requests
from dspark_sim.experiment.results.findings import Findings
from dspark_sim.experiment.settings.grid import describe
from dspark_sim.metrics.lifetime import is_short


def point_settings(point: Point) -> str:
    own = {
        key: value
        for key, value in point.contender.cells(list(point.contender.values)).items()
        if key != "name" and not pd.isna(value)
    }
    load = {key: value for key, value in point.load.items() if value is not None}
    size = {"requests": point.scenario.workload.requests, "gpus": point.scenario.gpus}
    return describe(own | load | point.panel | size)


def point_warnings(findings: Findings) -> list[list[str]]:
    """By row of the summary. Those about the inputs concern every point, and are left out."""
    summary = findings.results.summary
    by_flag = {
        "Overloaded: latencies depend on the run's length.": summary["overloaded"],
        "Latencies leave out the rejected requests.": summary["rejected"] > 0,
        "TTFT leaves out a wait at the client.": held_back(summary),
        "Too few requests to show this concurrency.": too_few_requests(summary),
    }
    flags = pd.DataFrame(by_flag).to_numpy()
    causes = summary["failure"] if findings.failure else [""] * len(summary)
    return [
        [f"Failed: {cause}"]
        if cause
        else [text for text, applies in zip(by_flag, flags[row], strict=True) if applies]
        + list(_about_assumptions(findings, row))
        for row, cause in enumerate(causes)
    ]


def _about_assumptions(findings: Findings, row: int) -> Iterator[str]:
    point, repeats = findings.sweep.points[row], findings.outcomes[row]
    scenario, policy = point.scenario, point.contender.policy
    if policy.is_bound:
        yield "A bound, which no engine can run."
    if policy.drafter and not scenario.profile.draft_curve(policy.drafter):
        yield "Drafting is not charged."
    if is_short(scenario.workload, [outcome.lifetime_s for outcome in repeats]):
        yield "The traffic is too brief to fill the cluster."
    if any(about_ranges(findings.sweep.inputs, [point], [repeats])):
        yield "Some steps lie outside the profile's range."
