"""What was read from a file of requests or sessions, and what to tell the user of it."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from dspark_sim.files.table import Table
from dspark_sim.provenance import Provenance
from dspark_sim.workloads.log import NS_PER_S, RequestLog
from dspark_sim.workloads.log_formats import NOT_A_CALL
from dspark_sim.workloads.sessions import SessionLog

OUTSIDE_WINDOW, FILTERED, ZERO_TOKENS = "outside the window", "not matching", "with zero tokens"
IDLE, NO_LENGTHS = "idle", "without token counts"
_MAX_TIED_SHARE = 0.2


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
    read_warnings: tuple[str, ...] = ()
    time_column: str | None = None
    rounding: str = ""  # a sentence, if the times have lost most of their digits
    cells: Table | None = None  # by request: the further columns that were asked for
    session_column: str | None = None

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

    @property
    def _skips(self) -> str:
        skipped = ", ".join(f"{count:,} {why}" for why, count in self.skipped.items())
        return f"Rows skipped: {skipped or 'none'}."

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
        return (
            f"{self.format} format{unit}: {len(log):,} requests{span}{rate}. {' '.join(lengths)} "
            f"{self._skips}"
        )

    def warnings(self, jittered: bool) -> Iterator[str]:
        yield from self.read_warnings
        usual = (OUTSIDE_WINDOW, FILTERED, ZERO_TOKENS, NOT_A_CALL, IDLE)
        if lost := [f"{count:,} {why}" for why, count in self.skipped.items() if why not in usual]:
            yield f"has requests that were skipped, and so add no load: {', '.join(lost)}."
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
        if self.log.bucket_ns is not None:
            yield (
                "has only totals for buckets of time, so times and lengths within a bucket are "
                "assumed: arrivals at random, all of its mean lengths. Real bursts and long "
                "requests need more capacity."
            )
        elif self.log.time_ns is not None and not jittered:
            gaps_ns = np.diff(self.log.time_ns)
            if len(gaps_ns) and not gaps_ns.any():
                yield (
                    f"has the same `{self.time_column}` for all {len(self.log):,} requests, so "
                    f"they arrive at once.{self.rounding}"
                )
            elif gaps_ns.any() and (ties := (gaps_ns == 0).mean()) > _MAX_TIED_SHARE:
                grid_s = np.median(gaps_ns[gaps_ns > 0]) / NS_PER_S
                yield (
                    f"gives {ties:.0%} of its requests the time of the one before. If that is "
                    f"rounding, the bursts inflate queueing: set `jitter_s: {grid_s:.3g}`."
                    f"{self.rounding}"
                )


@dataclass(frozen=True, eq=False)
class SessionFile(LogFile):
    log: SessionLog

    @cached_property
    def facts(self) -> dict[str, Any]:
        log = self.log
        return {
            "format": self.format,
            "rows": self.rows,
            "sessions": log.sessions,
            "requests": len(log),
            "skipped": self.skipped,
            "think_s": float(log.pause_ns.sum(dtype=np.float64) / NS_PER_S),
            "input_tokens": int(log.input_tokens.sum(dtype=np.int64)),
            "output_tokens": int(log.output_tokens.sum(dtype=np.int64)),
        }

    def describe(self) -> str:
        log, pauses_s = self.log, self.log.pause_ns[self.log.waits_for >= 0] / NS_PER_S
        figures = {
            "Calls in a session": np.diff(log.bounds),
            "Seconds between calls": pauses_s,
            "Input tokens": log.input_tokens,
            "Output tokens": log.output_tokens,
        }
        spreads = (
            f"{name}: median {np.median(own):,.6g}, mean {own.mean():,.1f}, most {own.max():,.6g}."
            for name, own in figures.items()
            if len(own)
        )
        return (
            f"{self.format} format: {log.sessions:,} session{'s' * (log.sessions > 1)} of "
            f"{len(log):,} calls in all. {' '.join(spreads)} {self._skips}"
        )

    def warnings(self, jittered: bool) -> Iterator[str]:
        yield from self.read_warnings
