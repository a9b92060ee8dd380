"""What an experiment may say about a file of requests."""

from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Field

from dspark_sim.files.dates import DateOrder
from dspark_sim.limits import MOST_SECONDS
from dspark_sim.schema import WHOLE, Label, Section

TimeUnit = Literal["day", "h", "min", "s", "ms", "us", "ns"]


def _as_text(value: Any) -> Any:
    """Not a decimal, whose spelling is lost: `1.10` may name a version."""
    return str(value) if isinstance(value, int) else value


_Cell = Annotated[str, BeforeValidator(_as_text, str | int | bool)]


class Columns(Section):
    """The file's own names for these, where they are not detected."""

    time: Label | None = None
    input_tokens: Label | None = None
    output_tokens: Label | None = None
    hash_ids: Label | None = None


class ReadOptions(Section):
    columns: Columns = Columns()
    time_unit: TimeUnit | None = None
    """Of times that are numbers. Known formats have their own."""
    date_order: DateOrder | None = None
    """How to read 01/02/2024, where the file does not show it."""
    hash_block_tokens: Annotated[int, Field(ge=1, le=65_536), WHOLE] | None = None
    """Prompt tokens that one hash id covers. Known formats have their own."""
    where: dict[str, _Cell] = {}
    """Keep only the rows that have these values in these columns."""
    start_s: Annotated[float, Field(ge=0, le=MOST_SECONDS)] = 0.0
    """Where the window starts, after the file's first arrival."""
    duration_s: Annotated[float, Field(gt=0, le=MOST_SECONDS)] | None = None
    """The window's length. By default it runs to the end."""
