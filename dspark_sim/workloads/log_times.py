"""The times in a request log: their unit, or the order of their dates."""

import re
from typing import Any, cast, get_args

import numpy as np
from numpy.typing import NDArray

from dspark_sim.files.dates import NOT_A_TIME, DateOrder, epoch_ns
from dspark_sim.files.table import Table
from dspark_sim.limits import MAX_SECONDS
from dspark_sim.workloads.log import NS_PER_S
from dspark_sim.workloads.log_formats import (
    ReadOptions,
    TimeUnit,
)

_EPOCH_NS = (1.42e18, 2.2e18)  # the years 2015 to 2039
_UNIT_NS = dict(zip(get_args(TimeUnit), (86400e9, 3600e9, 60e9, 1e9, 1e6, 1e3, 1.0), strict=True))


class TimeReader:
    """Reads the parts of one file, in order, as nanoseconds after its first row."""

    def __init__(self, unit: TimeUnit | None, options: ReadOptions, only_orders: bool) -> None:
        self._only_orders = only_orders  # the gaps do not matter, so neither does their unit
        self.unit = unit  # None once the times have turned out to be dates
        self.read_warnings: list[str] = []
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
        if self.unit is None and self._only_orders:
            self.unit = "ms"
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
                self.read_warnings.append(
                    f"has {found}, but `time_unit` reads them as {self.unit}."
                )
                return
            self.read_warnings.append(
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
