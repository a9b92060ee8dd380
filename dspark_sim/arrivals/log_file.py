"""What was read from a file of requests, and what was left out."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from dspark_sim.provenance import Provenance
from dspark_sim.workloads.log import NS_PER_S, RequestLog

OUTSIDE_WINDOW, FILTERED, ZERO_TOKENS = "outside the window", "not matching", "with zero tokens"
_MOST_TIED_SHARE = 0.2


@dataclass(frozen=True, eq=False)
class LogFile:
    log: RequestLog
    format: str
    time_unit: str | None  # None for dates
    rows: int
    skipped: dict[str, int]  # by reason
    out_of_order: int
    has_hashes: bool
    models: tuple[str, ...]

    @cached_property
    def facts(self) -> dict[str, Any]:
        log = self.log
        return {
            "format": self.format,
            "rows": self.rows,
            "requests": len(log),
            "skipped": self.skipped,
            "out_of_order": self.out_of_order,
            "duration_s": None if log.time_ns is None else log.duration_s(),
            "input_tokens": int(log.input_tokens.sum(dtype=np.int64)),
            "output_tokens": int(log.output_tokens.sum(dtype=np.int64)),
        }

    @cached_property
    def provenance(self) -> Provenance:
        """A file does not say whether it was measured."""
        return Provenance(source=self.describe(), details=self.facts)

    def describe(self) -> str:
        log, duration_s = self.log, self.log.duration_s()
        unit = f", times in {self.time_unit}" if self.time_unit else ""
        span = "" if log.time_ns is None else f" over {duration_s:,.6g} s"
        rate = f" ({len(log) / duration_s:,.4g} a second)" if duration_s else ""
        lengths = [
            f"{name} tokens: mean {tokens.mean():,.0f}, p99 {np.percentile(tokens, 99):,.0f}, "
            f"total {tokens.sum(dtype=np.int64):,}."
            for name, tokens in (("Input", log.input_tokens), ("Output", log.output_tokens))
        ]
        skipped = ", ".join(f"{count:,} {why}" for why, count in self.skipped.items())
        return (
            f"{self.format} format{unit}: {len(log):,} requests{span}{rate}. {' '.join(lengths)} "
            f"Rows skipped: {skipped or 'none'}."
        )

    def doubts(self, jittered: bool) -> Iterator[str]:
        if zeros := self.skipped.get(ZERO_TOKENS):
            yield f"has rows with zero input or output tokens: {zeros:,}, which were skipped."
        if self.out_of_order:
            yield (
                f"is not in order of time: {self.out_of_order:,} rows are earlier than the row "
                "before. They were sorted."
            )
        if len(self.models) > 1:
            yield (
                f"mixes requests to {' and '.join(self.models[:5])}. To keep one, set "
                "`where: {Model: NAME}`."
            )
        if self.log.time_ns is not None and not jittered:
            gaps_ns = np.diff(self.log.time_ns)
            if gaps_ns.any() and (ties := (gaps_ns == 0).mean()) > _MOST_TIED_SHARE:
                grid_s = np.median(gaps_ns[gaps_ns > 0]) / NS_PER_S
                yield (
                    f"gives {ties:.0%} of its requests the time of the one before. If that is "
                    f"rounding, the bursts inflate queueing: set `jitter_s: {grid_s:.3g}`."
                )
