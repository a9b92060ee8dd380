"""Reading a file of requests in parts, keeping only the rows that are wanted."""

import json
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import chain
from pathlib import Path
from typing import Any, Literal, cast, get_args

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from dspark_sim.errors import InputError
from dspark_sim.files.dates import NOT_A_TIME, DateOrder, epoch_ns
from dspark_sim.files.nested import folded
from dspark_sim.files.table import Table, as_numbers, column_name, stream_table
from dspark_sim.limits import MAX_REQUESTS, MAX_SECONDS, MAX_TOKENS, REQUEST_LOG
from dspark_sim.provenance import Provenance
from dspark_sim.workloads.buckets import Buckets
from dspark_sim.workloads.log import NS_PER_S, BlockHashes, RequestLog, positions_within
from dspark_sim.workloads.log_formats import (
    NOT_A_CALL,
    PAUSE_COLUMNS,
    SESSION_COLUMNS,
    Format,
    ReadOptions,
    TimeUnit,
    detect,
    known_columns,
    refuse_sessions,
)

OUTSIDE_WINDOW, FILTERED, ZERO_TOKENS = "outside the window", "not matching", "with zero tokens"
_IDLE, _NO_LENGTHS = "idle", "without token counts"
_MAX_TIED_SHARE = 0.2
_EPOCH_NS = (1.42e18, 2.2e18)  # the years 2015 to 2039
_MAX_BUCKET_REQUESTS = 10**9
_COUNT_COLUMNS = r"(num|n|api|total)?requests|requests?count"  # folded
_UNIT_NS = dict(zip(get_args(TimeUnit), (86400e9, 3600e9, 60e9, 1e9, 1e6, 1e3, 1.0), strict=True))
_HASH_MULTIPLIER = np.uint64(0x9E3779B97F4A7C15)
_NEVER_NS = 2**62

Need = Literal["required", "optional", "unused"]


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
    doubts: tuple[str, ...] = ()  # warnings from reading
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

    def warnings(self, jittered: bool) -> Iterator[str]:
        yield from self.doubts
        usual = (OUTSIDE_WINDOW, FILTERED, ZERO_TOKENS, NOT_A_CALL, _IDLE)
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


class TimeReader:
    """Reads the parts of one file, in order, as nanoseconds after its first row."""

    def __init__(self, unit: TimeUnit | None, options: ReadOptions) -> None:
        self.unit = unit  # None once the times have turned out to be dates
        self.doubts: list[str] = []
        self.rounding = ""
        self._is_stated, order = options.time_unit is not None, options.date_order
        self._orders: list[DateOrder] = [order] if order else list(get_args(DateOrder))
        self._first_number: float | None = None
        self._first_date_ns: dict[DateOrder, int] = {}

    def read(self, table: Table, column: str) -> NDArray[np.int64]:
        times: NDArray[Any]
        self._column = column
        first = str(table.cells[self._column].iloc[0])
        if self._first_date_ns or (self._first_number is None and _looks_like_a_date(first)):
            self.unit, times = None, self._from_dates(table)
        else:
            times = self._from_numbers(table)
        return times.astype(np.int64)

    def _require_near(self, table: Table, offsets_ns: NDArray[np.float64]) -> None:
        near = np.abs(offsets_ns) <= MAX_SECONDS * NS_PER_S
        table.require(near, self._column, "within twelve years of the first row")

    def _from_numbers(self, table: Table) -> NDArray[np.float64]:
        values = table.numbers(self._column)
        if self._first_number is None:
            self._settle_unit(table, values)
        if self.unit is None:
            raise table.error(
                None,
                f"`{self._column}` holds numbers, and nothing says their unit. Set `time_unit` "
                f"beside `file` to one of {', '.join(_UNIT_NS)}.",
            )
        if self._first_number is None:
            self._first_number = values[0]
        with np.errstate(over="ignore"):
            offsets_ns = np.rint((values - self._first_number) * _UNIT_NS[self.unit])
        self._require_near(table, offsets_ns)
        return np.asarray(offsets_ns)

    def _settle_unit(self, table: Table, values: NDArray[np.float64]) -> None:
        """`time_unit` decides, then the column's name, then the times' size, then the format."""
        suffix = re.search(r"_(s|ms|us|ns)$", self._column)
        named = cast(TimeUnit, suffix[1]) if suffix and not self._is_stated else None
        self.unit, since_1970 = named or self.unit, _epoch_unit(values)
        if since_1970 is None:
            return
        if self.unit not in (None, since_1970):
            found = f"times in `{self._column}` that look like {since_1970} since 1970"
            if named:
                cause = f"has {found}, but its name says {named}. Set `time_unit` beside `file`."
                raise table.error(None, cause)
            if self._is_stated:
                self.doubts.append(f"has {found}, but `time_unit` reads them as {self.unit}.")
                return
            self.doubts.append(
                f"has {found}, and they are read so, though its format has {self.unit}. "
                "`time_unit` overrides that."
            )
        self.unit, whole = since_1970, values.astype(np.int64)
        grid = max(10**power for power in range(19) if not (whole % 10**power).any())
        if (grid_s := grid * _UNIT_NS[since_1970] / NS_PER_S) >= 100:
            span = f"{grid_s / 3600:,.1f} hours" if grid_s > 3600 else f"{grid_s:,.0f} s"
            self.rounding = (
                f" `{self._column}` has {len(str(whole[0] // grid))} digits, which resolve only "
                f"{span}. A spreadsheet rounds so: export the log again without one."
            )

    def _from_dates(self, table: Table) -> NDArray[np.int64]:
        """Only the gaps matter, so 01/02/2024 is ambiguous only if its readings differ in them."""
        readings = epoch_ns(table.cells[self._column], self._orders)
        valid = [times != NOT_A_TIME for times in readings]
        rule = "a date and a time of day, such as 2024-05-12 18:15:46.68"
        table.require(max(valid, key=np.sum), self._column, rule)
        offsets = {
            order: times - self._first_date_ns.setdefault(order, int(times[0]))
            for order, times, known in zip(self._orders, readings, valid, strict=True)
            if known.all()
        }
        self._orders = list(offsets)
        one, other = offsets[self._orders[0]], offsets[self._orders[-1]]
        if (one != other).any():
            row = int(np.argmax(one != other))
            raise table.error(
                row,
                f"'{table.cells[self._column].iloc[row]}' could start with the day or the month. "
                "Set `date_order` beside `file` to day-first or month-first.",
            )
        # In floats: the difference of two dates can overflow, and then look small.
        first_ns = self._first_date_ns[self._orders[0]]
        self._require_near(table, (one + first_ns).astype(np.float64) - first_ns)
        return one


def _epoch_unit(values: NDArray[np.float64]) -> TimeUnit | None:
    """The unit in which all are dates of our time."""
    for unit in ("s", "ms", "us", "ns"):
        low, high = (limit_ns / _UNIT_NS[unit] for limit_ns in _EPOCH_NS)
        if low <= values.min() and values.max() <= high:
            return unit
    return None


def _looks_like_a_date(cell: str) -> bool:
    return re.search(r"\d[:/-]\d", cell) is not None


def read_prefixes(
    table: Table, columns: tuple[str, str], lengths: tuple[Any, Any], block_tokens: int
) -> tuple[NDArray[np.uint64], NDArray[np.int64], NDArray[np.bool_]]:
    """A hash for each full block of each row, of that block and all before it.

    `columns` and `lengths` are those of the prompt, and of the output. It also returns each row's
    number of blocks, and whether its output has hashes.
    """
    (column, output_column), (input_tokens, output_tokens) = columns, lengths
    lists = [_as_list(cell) for cell in table.cells[column]]
    table.require(np.array([ids is not None for ids in lists]), column, "a list of block hashes")
    full, listed = input_tokens // block_tokens, np.array([len(ids) for ids in lists])
    if (wrong := (listed < full) | (listed > -(-input_tokens // block_tokens))).any():
        row = int(wrong.argmax())
        raise table.error(
            row,
            f"has {listed[row]} hashes for {input_tokens[row]} tokens, which does not fit blocks "
            f"of {block_tokens}. Set `hash_block_tokens` beside `file`.",
        )
    is_continued = table.cells[output_column].notna().to_numpy(dtype=np.bool_, copy=True)
    for row in np.flatnonzero(is_continued).tolist():
        if isinstance(cell := table.cells[output_column].iloc[row], str) and not cell.strip():
            is_continued[row] = False
            continue
        more, total = _as_list(cell), (input_tokens[row] + output_tokens[row]) // block_tokens
        if more is None or not total - full[row] <= len(more) <= total - full[row] + 1:
            raise table.error(
                row,
                f"`{output_column}` must list the {total - full[row]} further blocks of "
                f"{block_tokens} tokens that the output completes. Correct it, or leave it out.",
            )
        if parts := [ids for ids in (lists[row][: full[row]], more) if len(ids)]:
            lists[row], full[row] = np.concatenate(parts), total
    if not full.any():
        return np.zeros(0, dtype=np.uint64), full, is_continued
    ids = np.concatenate([ids[:count] for ids, count in zip(lists, full, strict=True) if count])
    return chained_hashes(ids, full), full, is_continued


def chained_hashes(ids: NDArray[Any], blocks: NDArray[Any]) -> NDArray[np.uint64]:
    """Equal blocks after different beginnings have different KV, so each sums its row so far."""
    place = positions_within(blocks)
    if ids.dtype.kind not in "iuf":
        ids = np.array([ascii(str(one)) for one in ids], dtype=object)
    salted = pd.util.hash_array(ids)
    mixed = pd.util.hash_array(salted + place.astype(np.uint64) * _HASH_MULTIPLIER)
    sums = np.cumsum(mixed)
    return np.asarray(sums - (sums - mixed)[np.arange(len(place)) - place])


def _as_list(cell: Any) -> Any:
    """None if it is not a flat list. In CSV, a list is written as in JSON."""
    try:
        ids = json.loads(cell) if isinstance(cell, str) else cell
        # NumPy would pad every text to the length of the longest.
        has_text = isinstance(ids, list) and not {int, float}.issuperset(map(type, ids))
        ids = np.asarray(ids, dtype=object if has_text else None)
    except (ValueError, RecursionError):
        return None
    return ids if ids.ndim == 1 else None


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
        doubts=tuple(scan.list_doubts()),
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

    def list_doubts(self) -> Iterator[str]:
        yield from self.times.doubts if self.times else ()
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
            table = self._skip(table, (inputs == "") | (outputs == ""), _NO_LENGTHS)
        return table

    def _skip(self, table: Table, unwanted: Any, why: str) -> Table:
        self.skipped[why] += int(unwanted.sum())
        return replace(table, cells=table.cells.loc[~np.asarray(unwanted, np.bool_)])

    def _add_buckets(self, table: Table, count_column: str) -> None:
        """The window is applied to their requests later, as it may cut through a bucket."""
        layout, lengths = self.format, (self.format.input_tokens, self.format.output_tokens)
        self._in_window(self._times_in(table, layout.time))  # idle buckets set its origin too
        is_blank = [_text(table, c).str.fullmatch(r"0*([.,]0*)?") for c in (count_column, *lengths)]
        table = self._skip(table, np.all(is_blank, axis=0), _IDLE)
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
    has_pauses = (with_cells or session_column) and first.cells.columns.isin(PAUSE_COLUMNS).any()
    if need == "optional" and (options.columns.think_s or has_pauses):
        need = "unused"  # only a session's first call may have a time
    windowed = options.start_s or options.duration_s
    if need == "required" or windowed or (need == "optional" and layout.time):
        if layout.time is None:
            raise first.error(
                None,
                "has lengths, but no column of times. Name one with `columns: {time: ...}`, or "
                "use the file as `workload.lengths`, whole, with a `rate`.",
            )
        times = TimeReader(layout.time_unit, options)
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
