"""A trace: one row per drafted block, grouped into the responses that they were drafted for."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from dspark_sim.provenance import Provenance
from dspark_sim.traces.censoring import survival_chances

DEFAULT_DOMAIN = "all"


@dataclass(frozen=True, eq=False)
class Trace:
    accepted: NDArray[np.int8]  # [rows]: drafts that survive when all are verified
    confidence: NDArray[np.float32] | None  # [rows, gamma]: conditional, as calibrated
    bounds: NDArray[np.int64]  # [responses + 1]: response i owns rows bounds[i]:bounds[i + 1]
    domains: tuple[str, ...]  # [responses]
    gamma: int
    dense: bool  # a row per output position; otherwise a row per round
    provenance: Provenance = field(default_factory=Provenance)
    temperatures: tuple[float, ...] | None = None
    gamma_is_stated: bool = True  # otherwise it is the largest `accepted`
    warnings: tuple[str, ...] = ()  # what reading the file had to assume or ignore
    censored: NDArray[np.bool_] | None = None  # [rows]: rounds whose `accepted` is a lower bound
    offsets: tuple[float, ...] | None = None  # added to the log-odds, after `temperatures`

    @property
    def replayable_ends(self) -> NDArray[np.int64]:
        """Per response, where its replayable rows end.

        The last gamma dense rows were cut short by the end of the text, not by the drafter.
        """
        return np.maximum(self.bounds[:-1], self.bounds[1:] - (self.gamma if self.dense else 0))

    def visited_rows(self) -> NDArray[np.int64]:
        """The anchors that an engine meets when it verifies every draft."""
        accepted = self.accepted.tolist()
        rows = []
        for row, end in zip(self.bounds.tolist(), self.replayable_ends.tolist(), strict=False):
            while row < end:
                rows.append(row)
                row += accepted[row] + 1 if self.dense else 1
        return np.array(rows, dtype=np.int64)

    def response_of(self, rows: NDArray[np.int64]) -> NDArray[np.int64]:
        return np.searchsorted(self.bounds, rows, side="right") - 1

    def survived(self, rows: NDArray[np.int64]) -> NDArray[np.bool_]:
        """[rows, gamma]: whether each draft and all before it are known to be accepted."""
        return self.accepted[rows, None] > np.arange(self.gamma)

    def outcomes(self, rows: NDArray[np.int64]) -> NDArray[Any]:
        """As `survived`, but past a censored round's cut, the chance that these rows give."""
        if self.censored is None:
            return self.survived(rows)
        chances = np.empty((len(rows), self.gamma))
        for own in self.by_domain(rows).values():
            confidence = None if self.confidence is None else self.confidence[own]
            known = (self.accepted[own], self.censored[own], confidence)
            chances[np.isin(rows, own)] = survival_chances(*known, self.gamma)
        return chances

    @cached_property
    def replayed(self) -> NDArray[np.int8]:
        """`accepted`, with each censored round completed by one draw, the same in every run."""
        if self.censored is None:
            return self.accepted
        draws = np.random.default_rng(0).random((len(self.accepted), 1))
        survives = self.outcomes(np.arange(len(self.accepted))) > draws
        return np.asarray(survives.sum(axis=1), dtype=np.int8)

    def by_domain(self, rows: NDArray[np.int64]) -> dict[str, NDArray[np.int64]]:
        domain = np.array(self.domains)[self.response_of(rows)]
        return {str(name): rows[domain == name] for name in np.unique(domain)}

    def uncalibrated(self) -> "Trace":
        """With the drafter's raw confidences."""
        from scipy.special import expit, logit  # slow to load

        assert self.confidence is not None
        log_odds = logit(self.confidence) - np.array(self.offsets or 0.0)
        raw = expit(log_odds * np.array(self.temperatures or 1.0)).astype(np.float32)
        return replace(self, confidence=raw, temperatures=None, offsets=None)

    def with_caveats(self, *caveats: str) -> "Trace":
        merged = list(dict.fromkeys([*self.provenance.caveats, *caveats]))
        return replace(self, provenance=self.provenance.model_copy(update={"caveats": merged}))


def join(parts: Sequence[Trace]) -> Trace:
    """The responses of traces of one layout, with the first one's provenance."""
    lengths = np.concatenate([np.diff(part.bounds) for part in parts])
    confidences = [part.confidence for part in parts if part.confidence is not None]
    censored = np.concatenate(
        [np.zeros(len(p.accepted), np.bool_) if p.censored is None else p.censored for p in parts]
    )
    return replace(
        parts[0],
        censored=censored if censored.any() else None,
        accepted=np.concatenate([part.accepted for part in parts]),
        confidence=np.concatenate(confidences) if confidences else None,
        bounds=np.concatenate([[0], np.cumsum(lengths)]),
        domains=tuple(domain for part in parts for domain in part.domains),
    )
