"""The block hashes in a request log, made to stand for whole prefixes."""

import json
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from dspark_sim.files.table import Table
from dspark_sim.workloads.log import positions_within

_HASH_MULTIPLIER = np.uint64(0x9E3779B97F4A7C15)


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
