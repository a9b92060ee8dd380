"""Finding the rounds that a scheduler cut short, and telling the user about them."""

from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from dspark_sim.errors import InputError
from dspark_sim.files.table import Table
from dspark_sim.limits import MAX_GAMMA
from dspark_sim.traces.censoring import tested_at
from dspark_sim.traces.trace import Trace

AT_LEAST = "accepted_at_least"
_LIMITS = {"verified": 0, "drafted": 0, "verify_len": 1}  # by the anchors that each counts too
MARK_COLUMNS = (AT_LEAST, "censored", *_LIMITS)

_BOOLEANS = {"1": True, "true": True, "yes": True, "0": False, "false": False, "no": False}
_WINDOW_ROUNDS = 256  # short, because a scheduler's cut-off moves with the load
_FEW_TESTS = 30


def read_marked_rounds(
    table: Table, gamma: int | None
) -> tuple[NDArray[np.int64], NDArray[np.bool_], int]:
    """Each row's accepted drafts, whether that is only a lower bound, and the block size."""
    cells, limit = table.cells, gamma or MAX_GAMMA
    censored = np.zeros(len(cells), dtype=np.bool_)
    if AT_LEAST in cells:
        censored, exact = _filled(table, AT_LEAST), _filled(table, "accepted")
        table.require(~(censored & exact), AT_LEAST, "empty where `accepted` is filled in")
        bound = cells[AT_LEAST].where(censored, 0)
        replace(table, cells=cells.assign(**{AT_LEAST: bound})).integers(AT_LEAST, limit)
        table = replace(table, cells=cells.assign(accepted=bound.where(censored, cells.accepted)))
    accepted = table.integers("accepted", limit)
    if "censored" in cells:
        booleans = cells["censored"].astype(str).str.lower().str.removesuffix(".0").map(_BOOLEANS)
        table.require(booleans.notna().to_numpy(), "censored", "true or false, or 1 or 0")
        censored = censored | booleans.to_numpy(dtype=np.bool_)
    longest = max(1, int(accepted.max()))
    for column, anchors in _LIMITS.items():
        if column in cells:
            drafts = table.integers(column, limit + anchors) - anchors
            rule = "above `accepted`" if anchors else "at least `accepted`, which counts no bonus"
            table.require(drafts >= accepted, column, rule)
            censored = censored | (accepted == drafts)
            longest = max(longest, int(drafts.max()))
    return accepted, censored & (accepted < (gamma or longest)), gamma or longest


def _filled(table: Table, column: str) -> NDArray[np.bool_]:
    cells = table.cells[column]
    return (cells.notna() & (cells.astype(str) != "")).to_numpy()


def check_censoring(trace: Trace, name: str) -> list[str]:
    """What to warn of. Refuses a domain whose rounds tell nothing."""
    if trace.censored is None:
        return []
    if trace.confidence is None:
        method = (
            "the rates of the drafts tested at the same positions (Kaplan-Meier). If the engine "
            "trimmed by confidence, it tested the easy ones, and the estimate is too high"
        )
    else:
        method = (
            "the rates of tested drafts with like confidences. Trimming by confidence is "
            "informative, so that extrapolates from the drafts which the scheduler trusted"
        )
    warnings = [
        f"{name}: {trace.censored.sum():,} of {len(trace.censored):,} rounds are censored: the "
        "engine stopped verifying before any rejection. They do not count as rejections. "
        f"Statistics and replay complete them from {method}."
    ]
    for domain, rows in trace.by_domain(np.arange(len(trace.accepted))).items():
        accepted, censored = trace.accepted[rows], trace.censored[rows]
        if not tested_at(0, accepted, censored).any():
            raise InputError(
                f"{name}: no round of the domain '{domain}' verified a draft, so its acceptance is "
                "unknown. Collect rounds with every draft verified."
            )
        for position in range(trace.gamma):
            tests = tested_at(position, accepted, censored).sum()
            if tests < min(_FEW_TESTS, (censored & (accepted <= position)).sum()):
                warnings.append(
                    f"{name}: only {tests} rounds of the domain '{domain}' tested draft "
                    f"{position + 1}, so its survival from there on is a guess. Collect rounds "
                    "with every draft verified."
                )
                break
    return warnings


def looks_trimmed(trace: Trace) -> bool:
    """Whether rounds that carry no marks show a scheduler's cut-off. A mild one goes unseen.

    Rank the tested drafts by predicted survival. Below the first accepted one, a calibrated head
    expects about one acceptance. Below a cut-off it expects many.
    """
    if trace.confidence is None:
        return False
    expected, starts = 0.0, range(0, len(trace.accepted), _WINDOW_ROUNDS)
    for start in starts:
        window = slice(start, start + _WINDOW_ROUNDS)
        confidence, accepted = trace.confidence[window], trace.accepted[window, None]
        survival, positions = np.cumprod(confidence, axis=1), np.arange(trace.gamma)
        lowest = survival[accepted > positions].min(initial=1)
        below_cut_off = (accepted == positions) & (survival < lowest)
        # Equal confidences make one observation of the head, not many.
        expected += float(np.unique(confidence[below_cut_off]).sum())
    return expected > 25 + 5 * len(starts)
