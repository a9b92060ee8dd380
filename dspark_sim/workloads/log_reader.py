"""Reading a file of requests in parts, keeping only the rows that are wanted."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import chain
from pathlib import Path
from typing import Any, Literal

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from dspark_sim.errors import InputError
from dspark_sim.files.nested import folded
from dspark_sim.files.table import Table, as_numbers, column_name, stream_table
from dspark_sim.limits import MAX_REQUESTS, MAX_TOKENS, REQUEST_LOG
from dspark_sim.workloads.buckets import Buckets
from dspark_sim.workloads.log import NS_PER_S, BlockHashes, RequestLog
from dspark_sim.workloads.log_file import (
    FILTERED,
    IDLE,
    NO_LENGTHS,
    OUTSIDE_WINDOW,
    ZERO_TOKENS,
    LogFile,
)
from dspark_sim.workloads.log_formats import (
    PAUSE_COLUMNS,
    SESSION_COLUMNS,
    Format,
    ReadOptions,
    detect,
    known_columns,
    refuse_sessions,
)
from dspark_sim.workloads.log_hashes import read_prefixes
from dspark_sim.workloads.log_times import TimeReader

_MAX_BUCKET_REQUESTS = 10**9
_COUNT_COLUMNS = r"(num|n|api|total)?requests|requests?count"  # folded


_NEVER_NS = 2**62

Need = Literal["required", "optional", "unused"]


def read_log(
    path: Path,
    options: ReadOptions,
    times: Need = "required",
    hashes: Need = "unused",
    with_cells: Sequence[str] = (),
) -> LogFile:
    """Only a reader of sessions asks for cells."""
    if not with_cells:
        refuse_sessions(path)
    scan = _scan(path, options, times, hashes, with_cells, origin_ns=_NEVER_NS)
    if scan.window_moved:
        scan = _scan(path, options, times, hashes, with_cells, scan.origin_ns)
    totalled = scan.log_of_buckets(path) if scan.buckets else None
    if scan.rows == scan.skipped.total():
        reasons = ", ".join(f"{count:,} {why}" for why, count in scan.skipped.items() if count)
        span_s = (scan.latest_ns - scan.origin_ns) / NS_PER_S
        span = f" It spans {span_s:,.6g} s." if scan.skipped[OUTSIDE_WINDOW] else ""
        raise InputError(
            f"{path}: none of its {scan.rows:,} rows is left ({reasons}).{span} "
            "Check the file, `start_s`, `duration_s` and `where`."
        )
    log, out_of_order = scan.sorted_log() if totalled is None else (totalled, 0)
    return LogFile(
        log,
        scan.format.name,
        scan.times.unit if scan.times else None,
        scan.rows,
        dict(+scan.skipped),
        out_of_order,
        has_hashes=scan.format.hash_ids is not None,
        models=tuple(sorted(scan.models)),
        read_warnings=tuple(scan.list_read_warnings()),
        time_column=scan.format.time,
        rounding=scan.times.rounding if scan.times else "",
        cells=scan.cells,
        session_column=scan.session_column,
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
    uncounted_tokens: int = 0  # in `total_tokens`, but in neither length
    count_column: str | None = None  # that suggests buckets, in a file that is not read so
    session_column: str | None = None
    wanted_cells: Sequence[str] = ()
    cells: Table | None = None
    kept_cells: list[pd.DataFrame] = field(default_factory=list)
    buckets: list[Buckets] = field(default_factory=list)
    kept: tuple[list[NDArray[Any]], ...] = field(default_factory=lambda: ([], [], [], [], [], []))

    def add(self, table: Table) -> None:
        layout = self.format
        self.rows += len(table.cells)
        table = self._without_skips(table)
        if table.cells.empty:
            return
        needed = (layout.input_tokens, layout.output_tokens, self.times and layout.time)
        for name in (*needed, layout.requests, self.times and layout.end_time):
            if name and name not in table.cells:
                raise table.error(0, f"has no `{name}`. Add it.")
        if layout.requests:
            self._add_buckets(table, layout.requests)
            return
        inputs = table.integers(layout.input_tokens, MAX_TOKENS)
        outputs = table.integers(layout.output_tokens, MAX_TOKENS)
        time_ns = self._times_in(table, layout.time)

        keep = np.ones(len(inputs), dtype=np.bool_)
        for why, wanted in (
            (OUTSIDE_WINDOW, self._in_window(time_ns)),
            (FILTERED, self._matches(table)),
            (ZERO_TOKENS, (inputs > 0) & (outputs > 0)),
        ):
            self.skipped[why] += int((keep & ~wanted).sum())
            keep &= wanted
        if layout.total_tokens in table.cells:
            rest = as_numbers(table.cells[layout.total_tokens]) - inputs - outputs
            self.uncounted_tokens += int(rest[keep & (rest > 0) & (rest <= MAX_TOKENS)].sum())

        columns: list[Any] = [time_ns[keep], *(x[keep].astype(np.int32) for x in (inputs, outputs))]
        if self.hash_block_tokens and layout.hash_ids and keep.any():
            names = (
                layout.hash_ids,
                column_name(self.options.columns.output_hash_ids or "output_hash_ids"),
            )
            rows = replace(table, cells=table.cells.reindex(columns=names).loc[keep])
            lengths = inputs[keep], outputs[keep]
            columns += read_prefixes(rows, names, lengths, self.hash_block_tokens)
        for parts, column in zip(self.kept, columns, strict=False):
            parts.append(column)
        if self.cells:
            self.kept_cells.append(table.cells.filter(list(set(self.wanted_cells))).loc[keep])
        if layout.name == "BurstGPT" and "model" in table.cells:
            self.models.update(table.cells["model"][keep].astype(str).unique())

    def sorted_log(self) -> tuple[RequestLog, int]:
        """And how many rows were earlier than the row before."""
        time_ns, inputs, outputs = map(_joined, self.kept[:3])
        out_of_order = int((time_ns[1:] < time_ns[:-1]).sum())
        order = np.argsort(time_ns, kind="stable") if out_of_order else slice(None)
        if self.cells:
            self.cells = replace(self.cells, cells=pd.concat(self.kept_cells).iloc[order])
        hashes = None
        if self.hash_block_tokens:
            blocks, is_continued = map(_joined, self.kept[4:])
            prefixes = pd.factorize(_joined(self.kept[3]))[0].astype(np.int32)
            first = np.cumsum(blocks) - blocks
            hashes = BlockHashes(
                prefixes, first[order], blocks[order], is_continued[order], self.hash_block_tokens
            )
        time_ns -= time_ns.min()
        times = time_ns[order] if self.times else None
        return RequestLog(times, inputs[order], outputs[order], hashes), out_of_order

    def log_of_buckets(self, path: Path) -> RequestLog | None:
        """None if the window holds no request."""
        rows = Buckets(*map(np.concatenate, zip(*self.buckets, strict=True)))
        if not (self.times and self.format.end_time):
            gaps_ns = np.diff(np.unique(rows.start_ns)) if self.times else np.array([NS_PER_S])
            if not len(gaps_ns):
                cause = "has one bucket of time, of unknown length. Set `columns.end_time`."
                raise InputError(f"{path}: {cause}")
            rows = rows._replace(end_ns=rows.start_ns + gaps_ns.min())
        first, stop = map(rows.sent_before, self._window_ns())
        counts = stop - first
        self.skipped[OUTSIDE_WINDOW] += int((counts == 0).sum())
        if counts.sum() > MAX_REQUESTS:
            raise InputError(
                f"{path}: totals {counts.sum():,} requests, over the limit of {MAX_REQUESTS:,}. "
                "Take a window with `start_s` and `duration_s`."
            )
        log = rows.as_log(first, counts) if counts.any() else None
        return log if log is None or self.times else replace(log, time_ns=None)

    def list_read_warnings(self) -> Iterator[str]:
        yield from self.times.read_warnings if self.times else ()
        if self.uncounted_tokens:
            yield (
                f"has {self.uncounted_tokens:,} tokens in `{self.format.total_tokens}` that are in "
                "neither length, such as cached or reasoning tokens. They are not simulated."
            )
        if name := self.count_column:
            yield (
                f"has a column `{name}`, but each row is read as one request. If a row totals "
                f"several, set `columns: {{requests: {name}}}`."
            )

    def _without_skips(self, table: Table) -> Table:
        layout = self.format
        for column, pattern, why in layout.skips:
            if column in table.cells:
                matching = re.compile(pattern, re.IGNORECASE | re.DOTALL).fullmatch
                table = self._skip(table, _text(table, column).map(matching).notna(), why)
        if layout.may_lack_lengths:
            inputs, outputs = (_text(table, c) for c in (layout.input_tokens, layout.output_tokens))
            table = self._skip(table, (inputs == "") | (outputs == ""), NO_LENGTHS)
        return table

    def _skip(self, table: Table, unwanted: Any, why: str) -> Table:
        self.skipped[why] += int(unwanted.sum())
        return replace(table, cells=table.cells.loc[~np.asarray(unwanted, np.bool_)])

    def _add_buckets(self, table: Table, count_column: str) -> None:
        """The window is applied to their requests later, as it may cut through a bucket."""
        layout, lengths = self.format, (self.format.input_tokens, self.format.output_tokens)
        self._in_window(self._times_in(table, layout.time))  # idle buckets set its origin too
        is_blank = [_text(table, c).str.fullmatch(r"0*([.,]0*)?") for c in (count_column, *lengths)]
        table = self._skip(table, np.all(is_blank, axis=0), IDLE)
        table = self._skip(table, ~self._matches(table), FILTERED)
        if table.cells.empty:
            return
        requests = table.integers(count_column, _MAX_BUCKET_REQUESTS)
        table.require(requests > 0, count_column, "above 0 in a row that has tokens")
        totals = [table.integers(name, MAX_TOKENS * _MAX_BUCKET_REQUESTS) for name in lengths]
        for name, tokens in zip(lengths, totals, strict=True):
            table.require(
                tokens <= MAX_TOKENS * requests, name, f"at most {MAX_TOKENS:,} a request"
            )
        start_ns, end_ns = (self._times_in(table, name) for name in (layout.time, layout.end_time))
        if self.times and layout.end_time:
            table.require(end_ns > start_ns, layout.end_time, f"after `{layout.time}`")
        keep = np.min(totals, axis=0) >= requests
        self.skipped[ZERO_TOKENS] += int((~keep).sum())
        self.buckets.append(Buckets(*(x[keep] for x in (start_ns, end_ns, requests, *totals))))

    def _times_in(self, table: Table, column: str | None) -> NDArray[np.int64]:
        if self.times and column:
            return self.times.read(table, column)
        return np.zeros(len(table.cells), dtype=np.int64)

    def _window_ns(self) -> tuple[int, int]:
        start_s, duration_s = self.options.start_s, self.options.duration_s
        start_ns = self.origin_ns + round(start_s * NS_PER_S)
        return start_ns, start_ns + round(duration_s * NS_PER_S) if duration_s else _NEVER_NS

    def _in_window(self, time_ns: NDArray[np.int64]) -> NDArray[np.bool_]:
        start_s, duration_s = self.options.start_s, self.options.duration_s
        if time_ns.min() < self.origin_ns:
            self.window_moved |= bool(self.rows and (start_s or duration_s))
            self.origin_ns = int(time_ns.min())
        self.latest_ns = max(self.latest_ns, int(time_ns.max()))
        start_ns, end_ns = self._window_ns()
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
    path: Path,
    options: ReadOptions,
    need: Need,
    hashes: Need,
    with_cells: Sequence[str],
    origin_ns: int,
) -> _Scan:
    names = known_columns(options)
    tables = stream_table(path, names, REQUEST_LOG)
    parts = (table.with_nested([*names, *options.where]) for table in tables)
    first = next(parts)
    if not with_cells:
        refuse_sessions(path, list(first.cells.columns))
    layout, times = detect(first, options), None
    session_column = next((name for name in SESSION_COLUMNS if name in first.cells), None)
    has_pauses = options.columns.think_s or first.cells.columns.isin(PAUSE_COLUMNS).any()
    windowed = options.start_s or options.duration_s
    only_orders = bool(with_cells and has_pauses and not windowed)
    if only_orders and layout.time and (_text(first, layout.time).str.strip() == "").any():
        need = "unused"  # only a session's first call may have a time
    if need == "required" or windowed or (need == "optional" and layout.time):
        if layout.time is None:
            raise first.error(
                None,
                "has lengths, but no column of times. Name one with `columns: {time: ...}`, or "
                "use the file as `workload.lengths`, whole, with a `rate`.",
            )
        times = TimeReader(layout.time_unit, options, only_orders)
    if hashes == "required" and not (layout.hash_ids and layout.hash_block_tokens):
        fix = "Set `hash_block_tokens`." if layout.hash_ids else "State `prefix_hit_rate` instead."
        raise first.error(None, f"`prefix_cache` needs block hashes of a known size. {fix}")
    scan = _Scan(
        layout,
        options,
        times,
        layout.hash_block_tokens if hashes != "unused" and layout.hash_ids else None,
        origin_ns,
    )
    counts = (name for name in first.cells.columns if re.fullmatch(_COUNT_COLUMNS, folded(name)))
    scan.count_column = None if layout.requests else next(counts, None)
    scan.session_column = session_column
    scan.wanted_cells, scan.cells = with_cells, first if with_cells else None
    for table in chain([first], parts):
        scan.add(table)
    return scan


def _text(table: Table, column: str) -> "pd.Series[str]":
    """Empty where a row, or the whole part, lacks the key."""
    cells = table.cells.reindex(columns=[column]).iloc[:, 0]
    return cells.astype(str).where(cells.notna(), "")


def _joined(parts: list[NDArray[Any]]) -> NDArray[Any]:
    """Empties the list, so that a large file is not held twice."""
    joined = np.concatenate(parts)
    parts.clear()
    return joined
