"""Block hashes, turned into numbers that each stand for a whole prefix."""

import json
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from dspark_sim.files.table import Table
from dspark_sim.workloads.log import positions_within

_ODD_CONSTANT = np.uint64(0x9E3779B97F4A7C15)


def read_prefixes(
    table: Table, column: str, input_tokens: NDArray[np.int64], block_tokens: int
) -> NDArray[np.uint64]:
    """A hash for each full block of each row, of that block and all before it."""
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
    if not full.any():
        return np.zeros(0, dtype=np.uint64)
    ids = np.concatenate([ids[:count] for ids, count in zip(lists, full, strict=True) if count])
    # Equal blocks after different beginnings have different KV, so each hash sums the row so far.
    place = positions_within(full)
    if ids.dtype.kind not in "iuf":
        ids = np.array([ascii(str(one)) for one in ids], dtype=object)
    salted = pd.util.hash_array(ids)
    mixed = pd.util.hash_array(salted + place.astype(np.uint64) * _ODD_CONSTANT)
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
