"""Reading Parquet, once it is known that the file unpacks to a size that fits."""

from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from dspark_sim.errors import InputError
from dspark_sim.files.disk import check_rows, check_size, first_bytes, read_bytes
from dspark_sim.limits import TABLE_FILE

_VALUE_BYTES = 8


def is_parquet(path: Path) -> bool:
    return first_bytes(path).startswith(b"PAR1") or path.suffix.lower() == ".parquet"


def read_parquet(path: Path) -> tuple[pd.DataFrame, dict[bytes, bytes]]:
    """The cells, as numbers, times, text, lists or objects, and the file's metadata."""
    content = read_bytes(path, TABLE_FILE)
    try:
        file = pq.ParquetFile(pa.BufferReader(content))
        _check_unpacked_size(path, file, content)
        arrow = file.read(use_threads=False)
        arrow.validate(full=True)  # damage can leave text that is not UTF-8
        cells = arrow.replace_schema_metadata().to_pandas(
            use_threads=False, maps_as_pydicts="strict"
        )
    except (InputError, MemoryError):
        raise
    except (pa.ArrowException, OSError, ValueError, KeyError) as error:
        cause = str(error).split("\n")[0]
        raise InputError(f"{path}: is not a whole Parquet file ({cause}). Copy it again.") from None
    cells.columns = arrow.column_names
    for index, dtype in enumerate(cells.dtypes):
        if dtype == np.object_:  # such as binary ids
            cells.isetitem(index, cells.iloc[:, index].map(_as_text, na_action="ignore").array)
    return cells, arrow.schema.metadata or {}


def _check_unpacked_size(path: Path, file: Any, content: bytes) -> None:
    """The footer counts the values. It does not say how often a long text repeats."""
    groups = [file.metadata.row_group(index) for index in range(file.num_row_groups)]
    rows = sum(group.num_rows for group in groups)
    check_rows(path, rows, TABLE_FILE)
    page_bytes = sum(group.total_byte_size for group in groups)
    check_size(path, page_bytes, TABLE_FILE, "unpacks to")
    size, texts = 0, {}
    for index, column in enumerate(file.schema):
        values = rows
        if column.max_repetition_level:  # a list
            # Arrow aborts the process on a damaged column's footer, unless a read meets it first.
            file.scan_contents([column.path])
            values = sum(group.column(index).num_values for group in groups)
        size += values * max(_VALUE_BYTES, column.length)
        if column.physical_type == "BYTE_ARRAY":
            texts[column.path] = values
        check_size(path, size, TABLE_FILE, "unpacks to")
    if size + sum(texts.values()) * page_bytes > TABLE_FILE.max_bytes:
        coded = pq.ParquetFile(pa.BufferReader(content), read_dictionary=list(texts))
        for name in texts:
            with suppress(OSError, pa.ArrowNotImplementedError):  # a delta encoding has no codes
                table = coded.read([name], use_threads=False)
                size += sum(_text_bytes(part) for own in table.columns for part in own.chunks)
        check_size(path, size, TABLE_FILE, "unpacks to")


def _text_bytes(array: Any) -> int:
    if pa.types.is_dictionary(array.type):
        return pc.sum(pc.binary_length(array.dictionary).take(array.indices)).as_py() or 0
    if pa.types.is_struct(array.type):
        return sum(map(_text_bytes, array.flatten()))
    return _text_bytes(array.values) if pa.types.is_nested(array.type) else 0


def _as_text(cell: Any) -> Any:
    """A list or an object stays one."""
    if isinstance(cell, dict):
        return cell
    if isinstance(cell, np.ndarray):
        return [_as_text(item) for item in cell] if cell.dtype == np.object_ else cell
    return cell.decode(errors="backslashreplace") if isinstance(cell, bytes) else str(cell)
