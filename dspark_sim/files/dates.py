"""Dates with times of day, however they are spelled. One without a zone is taken as UTC."""

import re
import warnings
from contextlib import suppress
from datetime import datetime
from typing import Any, Literal

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from dateutil import parser
from numpy.typing import NDArray

DateOrder = Literal["day-first", "month-first"]
NOT_A_TIME = np.iinfo(np.int64).min

_PARTS = (
    r"(?i)^(?P<date>.*?\d.*?)[\sT,_]+(?:at\s+)?(?P<hour>\d{1,2}):(?P<minute>[0-5]\d)"
    r"(?::(?P<second>[0-5]\d|60)(?:[.,](?P<fraction>\d+))?)?\s*(?:(?P<half>[ap])\.?m\.?)?\s*"
    r"(?:Z|UTC|GMT)?(?:(?P<sign>[+-])(?P<zone_hour>\d{1,2}):?(?P<zone_minute>\d\d)?)?$"
)
# A part that the text leaves out comes from the default, so it differs between these two.
_DEFAULTS = (datetime(2000, 1, 1), datetime(2004, 3, 2))


def epoch_ns(cells: "pd.Series[Any]", orders: list[DateOrder]) -> list[NDArray[np.int64]]:
    """The times under each way to read 01/02/2024. NOT_A_TIME where a cell cannot be read so."""
    text = pa.chunked_array([pa.array(cells.astype(str).fillna(""), pa.large_string())])
    for zone in (None, "UTC"):
        with suppress(pa.ArrowInvalid):  # ISO 8601 is the usual case, and much faster
            text[:1].cast(pa.timestamp("ns", zone))  # failing on every cell is slow
            return [text.cast(pa.timestamp("ns", zone)).cast(pa.int64()).to_numpy()] * len(orders)

    parts = pc.extract_regex(text, _PARTS).combine_chunks()
    time_ns, valid = _time_of_day_ns(parts)
    dates = parts.field("date").dictionary_encode()
    readings = []
    for order in orders:
        midnights = np.array([_midnight_ns(date, order) for date in dates.dictionary.to_pylist()])
        midnight_ns = midnights[dates.indices.to_numpy()]
        known = valid & (midnight_ns != NOT_A_TIME)
        readings.append(np.where(known, midnight_ns + time_ns, NOT_A_TIME))
    return readings


def _time_of_day_ns(parts: Any) -> tuple[NDArray[np.int64], NDArray[np.bool_]]:
    def number(name: str) -> NDArray[np.int64]:
        return np.asarray(pc.utf8_lpad(parts.field(name), 1, "0").cast(pa.int64()))

    def equals(name: str, value: str) -> NDArray[np.bool_]:
        return np.asarray(pc.equal(pc.utf8_lower(parts.field(name)), value))

    hour, has_half = number("hour"), ~equals("half", "")
    valid = np.asarray(parts.is_valid()) & (hour <= np.where(has_half, 12, 23))
    hour = np.where(has_half, hour % 12 + 12 * equals("half", "p"), hour)
    zone = (60 * number("zone_hour") + number("zone_minute")) * np.where(equals("sign", "-"), -1, 1)
    seconds = 60 * (60 * hour + number("minute") - zone) + number("second")
    nanoseconds = pc.utf8_slice_codeunits(pc.utf8_rpad(parts.field("fraction"), 9, "0"), 0, 9)
    return seconds * 10**9 + np.asarray(nanoseconds.cast(pa.int64())), valid


def _midnight_ns(text: str, order: DateOrder) -> int:
    numeric = re.fullmatch(r"(\d{1,2})([./-]) ?(\d{1,2})\2 ?(\d{2}|\d{4})", text)
    day_first = bool(numeric and (order == "day-first" or numeric[2] == "."))
    try:
        with warnings.catch_warnings(action="ignore"):
            date, other = (parser.parse(text, default=d, dayfirst=day_first) for d in _DEFAULTS)
        # dateutil swaps a day and a month that do not fit, which must not pass for some rows only.
        if date != other or (numeric and date.day != int(numeric[1 if day_first else 3])):
            return NOT_A_TIME
        return int(pd.Timestamp(date).as_unit("ns").value)
    except (ValueError, OverflowError):
        return NOT_A_TIME
