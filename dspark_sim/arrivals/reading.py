"""Reading a file of requests in parts, keeping only the rows that are wanted."""

import re
from collections import Counter
from dataclasses import dataclass, field, replace
from itertools import chain
from pathlib import Path
from typing import Any, Literal

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from dspark_sim.arrivals.formats import Format, detect, known_columns, refuse_sessions
from dspark_sim.arrivals.hashes import read_prefixes
from dspark_sim.arrivals.log_file import FILTERED, OUTSIDE_WINDOW, ZERO_TOKENS, LogFile
from dspark_sim.arrivals.options import ReadOptions
from dspark_sim.arrivals.times import TimeReader
from dspark_sim.errors import InputError
from dspark_sim.files.delimited import column_name
from dspark_sim.files.table import Table, stream_table
from dspark_sim.limits import MAX_TOKENS, REQUEST_LOG
from dspark_sim.workloads.log import NS_PER_S, BlockHashes, RequestLog

Need = Literal["required", "optional", "unused"]

_NEVER_NS = 2**62


def read_log(
    path: Path, options: ReadOptions, times: Need = "required", needs_hashes: bool = False
) -> LogFile:
    refuse_sessions(path)
    scan = _scan(path, options, times, needs_hashes, origin_ns=_NEVER_NS)
    if scan.window_moved:
        scan = _scan(path, options, times, needs_hashes, scan.origin_ns)
    if scan.rows == scan.skipped.total():
        reasons = ", ".join(f"{count:,} {why}" for why, count in scan.skipped.items() if count)
        span_s = (scan.latest_ns - scan.origin_ns) / NS_PER_S
        span = f" It spans {span_s:,.6g} s." if scan.skipped[OUTSIDE_WINDOW] else ""
        raise InputError(
            f"{path}: none of its {scan.rows:,} rows is left ({reasons}).{span} "
            "Check the file, `start_s`, `duration_s` and `where`."
        )
    log, out_of_order = scan.sorted_log()
    return LogFile(
        log,
        scan.format.name,
        scan.times.unit if scan.times else None,
        scan.rows,
        dict(+scan.skipped),
        out_of_order,
        has_hashes=scan.format.hash_ids is not None,
        models=tuple(sorted(scan.models)),
    )


@dataclass
class _Scan:
    """One pass over a file. The window starts from the earliest time, which may come late."""

    format: Format
    options: ReadOptions
    times: TimeReader | None
    hash_block_tokens: int | None  # None if hashes are not wanted
    origin_ns: int
    latest_ns: int = -_NEVER_NS
    window_moved: bool = False
    rows: int = 0
    skipped: Counter[str] = field(default_factory=Counter)
    models: set[str] = field(default_factory=set)
    kept: tuple[list[NDArray[Any]], ...] = field(default_factory=lambda: ([], [], [], []))

    def add(self, table: Table) -> None:
        layout = self.format
        needed = (layout.input_tokens, layout.output_tokens, self.times and layout.time)
        for name in needed:
            if name and name not in table.cells:
                raise table.error(0, f"has no `{name}`. Add it.")
        inputs = table.integers(layout.input_tokens, MAX_TOKENS)
        outputs = table.integers(layout.output_tokens, MAX_TOKENS)
        time_ns = self.times.read(table) if self.times else np.zeros(len(inputs), dtype=np.int64)

        keep = np.ones(len(inputs), dtype=np.bool_)
        for why, wanted in (
            (OUTSIDE_WINDOW, self._in_window(time_ns)),
            (FILTERED, self._matches(table)),
            (ZERO_TOKENS, (inputs > 0) & (outputs > 0)),
        ):
            self.skipped[why] += int((keep & ~wanted).sum())
            keep &= wanted
        self.rows += len(keep)

        columns: list[Any] = [time_ns[keep], *(x[keep].astype(np.int32) for x in (inputs, outputs))]
        if self.hash_block_tokens and layout.hash_ids and keep.any():
            rows = replace(table, cells=table.cells.reindex(columns=[layout.hash_ids]).loc[keep])
            columns += [read_prefixes(rows, layout.hash_ids, inputs[keep], self.hash_block_tokens)]
        for parts, column in zip(self.kept, columns, strict=False):
            parts.append(column)
        if layout.name == "BurstGPT" and "model" in table.cells:
            self.models.update(table.cells["model"][keep].astype(str).unique())

    def sorted_log(self) -> tuple[RequestLog, int]:
        """And how many rows were earlier than the row before."""
        time_ns, inputs, outputs = map(_joined, self.kept[:3])
        out_of_order = int((time_ns[1:] < time_ns[:-1]).sum())
        order = np.argsort(time_ns, kind="stable") if out_of_order else slice(None)
        hashes = None
        if self.hash_block_tokens:
            blocks = inputs // self.hash_block_tokens
            prefixes = pd.factorize(_joined(self.kept[3]))[0].astype(np.int32)
            first = np.cumsum(blocks) - blocks
            hashes = BlockHashes(prefixes, first[order], self.hash_block_tokens)
        time_ns -= time_ns.min()
        times = time_ns[order] if self.times else None
        return RequestLog(times, inputs[order], outputs[order], hashes), out_of_order

    def _in_window(self, time_ns: NDArray[np.int64]) -> NDArray[np.bool_]:
        start_s, duration_s = self.options.start_s, self.options.duration_s
        if time_ns.min() < self.origin_ns:
            self.window_moved |= bool(self.rows and (start_s or duration_s))
            self.origin_ns = int(time_ns.min())
        self.latest_ns = max(self.latest_ns, int(time_ns.max()))
        start_ns = self.origin_ns + round(start_s * NS_PER_S)
        end_ns = start_ns + round(duration_s * NS_PER_S) if duration_s else _NEVER_NS
        return (time_ns >= start_ns) & (time_ns < end_ns)

    def _matches(self, table: Table) -> NDArray[np.bool_]:
        matches = np.ones(len(table.cells), dtype=np.bool_)
        for name, value in self.options.where.items():
            # In JSON Lines, a whole part may lack the key.
            cells = table.cells.reindex(columns=[column_name(name)]).iloc[:, 0]
            spellings = [value.casefold()]
            if whole := re.fullmatch(r"(-?\d+)(\.0)?", value):  # gaps make integers floats
                spellings = [whole[1], f"{whole[1]}.0"]
            found = cells.notna() & cells.astype(str).str.casefold().isin(spellings)
            matches &= found.to_numpy(dtype=np.bool_)
        return matches


def _scan(
    path: Path, options: ReadOptions, need: Need, needs_hashes: bool, origin_ns: int
) -> _Scan:
    parts = stream_table(path, known_columns(options), REQUEST_LOG)
    first = next(parts)
    layout, times = detect(first, options), None
    windowed = options.start_s or options.duration_s
    if need == "required" or windowed or (need == "optional" and layout.time):
        if layout.time is None:
            raise first.error(
                None,
                "has lengths, but no column of times. Name one with `columns: {time: ...}`, or "
                "use the file as `workload.lengths`, whole, with a `rate`.",
            )
        times = TimeReader(layout.time, layout.time_unit, options.date_order)
    if needs_hashes and not (layout.hash_ids and layout.hash_block_tokens):
        fix = "Set `hash_block_tokens`." if layout.hash_ids else "State `prefix_hit_rate` instead."
        raise first.error(None, f"`prefix_cache` needs block hashes of a known size. {fix}")
    scan = _Scan(
        layout, options, times, layout.hash_block_tokens if needs_hashes else None, origin_ns
    )
    for table in chain([first], parts):
        scan.add(table)
    return scan


def _joined(parts: list[NDArray[Any]]) -> NDArray[Any]:
    """Empties the list, so that a large file is not held twice."""
    joined = np.concatenate(parts)
    parts.clear()
    return joined
