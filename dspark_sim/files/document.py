"""Settings that remember where each value was written, so that errors can point there."""

import copy
import re
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, TypeVar

from pydantic import BaseModel, ValidationError
from pydantic_core import ErrorDetails

from dspark_sim.errors import InputError
from dspark_sim.files.disk import read_text
from dspark_sim.files.yaml import KeyPath, grouped_numbers, parse_yaml
from dspark_sim.limits import MAX_LEVELS, SETTINGS_FILE

Model = TypeVar("Model", bound=BaseModel)

_MAX_ERRORS_SHOWN = 5


@dataclass
class Document:
    data: Any
    origin: str
    folder: Path = Path()
    lines: dict[KeyPath, int] = field(default_factory=dict)
    overrides: dict[KeyPath, str] = field(default_factory=dict)
    texts: dict[str, str] = field(default_factory=dict)  # its YAML, by flag. The file's has none.

    @classmethod
    def read(cls, path: Path) -> "Document":
        text = read_text(path, SETTINGS_FILE)
        data, lines = parse_yaml(text, str(path))
        return cls(data, str(path), path.parent, lines, texts={"": text})

    def warnings(self) -> list[str]:
        return [
            f"{flag or f'Line {line}'}: {number} is read as {float(number):g}. If the point "
            f"separates thousands, write {number.replace('.', '')}."
            for flag, text in self.texts.items()
            for line, number in grouped_numbers(text)
        ]

    def override(self, assignment: str) -> None:
        """Apply `a.b=VALUE`. An item of a list is picked by index, `name`, or else `type`."""
        flag = f"--set {assignment:.120}{'…' if len(assignment) > 120 else ''}"
        dotted, equals, text = assignment.partition("=")
        if not (equals and all(dotted.split("."))):
            raise InputError(f"{flag}: write it as KEY=VALUE, such as workload.concurrency=[1,8].")
        if dotted.count(".") >= MAX_LEVELS:
            raise InputError(f"{flag}: is over the limit of {MAX_LEVELS} levels. Check the key.")
        value, _ = parse_yaml(text, flag)
        self.data, path = _replaced(self.data, dotted.strip().split("."), value, flag)
        self.overrides[path], self.texts[flag] = flag, text
        for end in range(1, len(path)):  # sections that the file does not have are the flag's too
            if self.lines and path[:end] not in self.lines:
                self.overrides.setdefault(path[:end], flag)

    def folder_of(self, path: KeyPath) -> Path:
        """The folder that a file named at `path` is relative to."""
        return Path() if self._flag_for(path) else self.folder

    def error(self, path: KeyPath, cause: str) -> InputError:
        path = self._as_written(path)
        known = [path[:end] for end in range(len(path) + 1) if path[:end] in self.lines]
        in_file = f"{self.origin}, line {self.lines[known[-1]]}" if known else self.origin
        key = "".join(f"[{part}]" if isinstance(part, int) else f".{part}" for part in path)
        parts = [self._flag_for(path) or in_file, key.lstrip("."), cause]
        return InputError(": ".join(filter(None, parts)))

    def check_version(self, newest: int) -> None:
        """Comes before validation, or a newer format would be blamed for its new keys."""
        if not isinstance(self.data, dict):
            raise self.error((), f"expected `key: value` lines, starting with `version: {newest}`.")
        version = self.data.get("version")
        if type(version) is not int or version < 1:
            found = "missing" if version is None else f"{version!r} is not a format version"
            raise self.error(("version",), f"{found}. Write `version: {newest}`.")
        if version > newest:
            raise self.error(
                ("version",),
                f"format version {version} is newer than this release reads ({newest}). "
                "Upgrade dspark-sim.",
            )

    def validate(self, model: type[Model]) -> Model:
        try:
            return model.model_validate(self.data)
        except ValidationError as failure:
            messages = [str(self._explain(error)) for error in failure.errors()]
            raise InputError("\n".join(messages[:_MAX_ERRORS_SHOWN])) from None

    def _explain(self, error: ErrorDetails) -> InputError:
        path = error["loc"]
        if error["type"] == "invalid":
            return self.error((*path, *error["ctx"]["at"]), error["msg"])
        if error["type"] == "missing":
            return self.error(path[:-1], f"the key '{path[-1]}' is required. Add it.")
        if path[-1:] == ("[key]",):
            return self.error(path[:-2], f"the key {error['input']!r} is not text. Quote it.")
        if (maximum := error.get("ctx", {}).get("le", 0)) > 1:
            cause = f"is {_shown(error['input'])}, over the limit of {_shown(maximum)}. Lower it."
            return self.error(path, cause)
        if error["type"] == "too_long":
            maximum = error["ctx"]["max_length"]
            return self.error(path, f"is over the limit of {maximum:,} items. Shorten it.")
        rule = re.sub(r"^\w+ should", "must", error["msg"]).replace(" after validation", "")
        rule = re.sub(r"a valid dictionary.*", "a set of `key: value` pairs", rule)
        found = "empty" if error["input"] is None else f"{error['input']!r:.60}"
        return self.error(path, f"{rule}, but is {found}. Change the value.")

    def _flag_for(self, path: KeyPath) -> str | None:
        flags = [flag for key, flag in self.overrides.items() if path[: len(key)] == key]
        return flags[-1] if flags else None

    def _as_written(self, path: KeyPath) -> KeyPath:
        """Drop the parts that validation adds: union tags, and the index of a lone value."""
        value, written = self.data, []
        for part in path:
            in_list = isinstance(value, list) and isinstance(part, int) and part < len(value)
            if in_list or (isinstance(value, dict) and part in value):
                value = value[part]
                written.append(part)
        return tuple(written)


def _shown(number: float) -> str:
    return f"{number:,.15g}" if number < 1e308 else "huge"


def _replaced(container: Any, keys: list[str], value: Any, flag: str) -> tuple[Any, KeyPath]:
    """A copy with `value` at `keys`, and the path to it. Copying keeps YAML aliases apart."""
    if not keys:
        return value, ()
    container = {} if container is None else copy.copy(container)
    key: str | int = keys[0]
    if isinstance(container, list):
        key = _list_index(container, keys[0], flag)
    elif isinstance(container, dict):
        container.setdefault(key, None)
    else:
        raise InputError(f"{flag}: {container!r} has no key '{key}'. Set the whole value instead.")
    container[key], rest = _replaced(container[key], keys[1:], value, flag)
    return container, (key, *rest)


def _list_index(items: list[Any], key: str, flag: str) -> int:
    for index, item in enumerate(items):
        if key == str(index) or (
            isinstance(item, dict) and item.get("name", item.get("type")) == key
        ):
            return index
    raise InputError(
        f"{flag}: the list has no item '{key}'. Give an item's name, or an index from 0 to "
        f"{len(items) - 1}."
    )
