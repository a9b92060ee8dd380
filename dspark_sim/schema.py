"""Building blocks for the validated sections of experiments, profiles and traces."""

import re
from typing import Annotated, Any

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field, model_validator
from pydantic_core import PydanticCustomError

from dspark_sim.errors import InputError, suggest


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
