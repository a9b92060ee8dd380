"""Building blocks for the validated sections of experiments, profiles and traces."""

import os
import re
from typing import Annotated, Any, TypeVar

import numpy as np
from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    GetPydanticSchema,
    model_validator,
)
from pydantic_core import PydanticCustomError

from dspark_sim.errors import InputError, suggest
from dspark_sim.limits import MAX_SWEPT_VALUES


def invalid(message: str, *at: str | int) -> PydanticCustomError:
    """An error to raise from a validator. `at` leads from the value validated to the culprit."""
    return PydanticCustomError("invalid", "{message}", {"message": message, "at": at})


class Section(BaseModel):
    """Strict: no unknown keys, no text for numbers, no NaN."""

    model_config = ConfigDict(
        extra="forbid", frozen=True, strict=True, allow_inf_nan=False, use_attribute_docstrings=True
    )

    @model_validator(mode="before")
    @classmethod
    def _refuse_unknown_keys(cls, data: Any) -> Any:
        for key in data if isinstance(data, dict) else ():
            if key not in cls.model_fields:
                raise invalid(f"unknown key '{key}'. {suggest(str(key), cls.model_fields)}", key)
        return data


def _plain_integer(value: Any) -> Any:
    """Let `4e5` and NumPy integers pass as the integers that they are."""
    if isinstance(value, float) and value.is_integer():
        return int(value)
    return value.__index__() if hasattr(value, "__index__") and type(value) is not bool else value


def _printable(text: str) -> str:
    if not text.strip() or re.search(r"[\x00-\x1f\x7f-\x9f]", text):
        raise invalid("must be one line of printable text, and not empty.")
    return text


def checked_unicode(text: str, place: str = "") -> str:
    """An escape in JSON or YAML can spell half a character, which nothing can write or tokenise.

    Without a `place`, this is a validator.
    """
    try:
        text.encode()
    except UnicodeEncodeError as error:
        cause = f"{text[error.start]!a} is half a character. Complete or remove it."
        raise (InputError(f"{place}: {cause}") if place else invalid(cause)) from None
    return text


WHOLE = BeforeValidator(_plain_integer)
Count = Annotated[int, Field(ge=1, le=10**12), WHOLE]
Text = Annotated[str, AfterValidator(checked_unicode)]
Label = Annotated[str, Field(max_length=80), AfterValidator(_printable)]


T = TypeVar("T")


def _as_list(value: Any) -> Any:
    if isinstance(value, np.ndarray):
        value = value.tolist()
    if isinstance(value, range):
        value = value[: MAX_SWEPT_VALUES + 1]  # enough to be refused
    return list(value) if isinstance(value, list | tuple | range) else [value]


def _distinct(values: list[Any]) -> list[Any]:
    for index, value in enumerate(values):
        if value in values[:index]:
            raise invalid(f"{value} is listed twice. Remove one.", index)
    return values


def _one_or_many(core_schema: Any, handler: Any) -> Any:
    many = handler(core_schema)
    return {"anyOf": [many["items"], many]}


# One value, or a list that is swept.
Swept = Annotated[
    list[T],
    Field(min_length=1, max_length=MAX_SWEPT_VALUES),
    BeforeValidator(_as_list),
    AfterValidator(_distinct),
    GetPydanticSchema(get_pydantic_json_schema=_one_or_many),
]


Reference = Annotated[
    str,
    Field(min_length=1),
    BeforeValidator(lambda value: os.fspath(value) if isinstance(value, os.PathLike) else value),
]
# A list that is one value, and is not swept.
Unswept = Annotated[
    tuple[T, ...], BeforeValidator(lambda value: tuple(value) if isinstance(value, list) else value)
]
