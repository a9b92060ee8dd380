"""YAML without its silent surprises, and the line of every value."""

import re
from collections.abc import Iterator, Mapping
from typing import Any

import yaml

from dspark_sim.errors import InputError
from dspark_sim.limits import MAX_DIGITS, MAX_LEVELS, MAX_VALUES, SETTINGS_FILE
from dspark_sim.schema import checked_unicode

KeyPath = tuple[str | int, ...]

_TAG = "tag:yaml.org,2002:"
# YAML 1.1 would read `no` as false, `1e5` as text, `1:30` as 90, and `[1,024]` as [1, 20].
_SCALARS = {
    "null": r"~|null|Null|NULL|",
    "bool": r"true|True|TRUE|false|False|FALSE",
    "int": r"[-+]?(0|[1-9][0-9_]*)",
    "float": r"[-+]?(\d+\.\d*|\.\d+|\d+(?=[eE]))([eE][-+]?\d+)?|[-+]?\.inf|\.nan",
    "merge": r"<<",
}
_GROUPED = re.compile(r"[1-9]\d{0,2}\.\d\d0")  # a decimal has no need of that last zero
_LONG_NUMBER = f"has a number over the limit of {MAX_DIGITS} digits. Correct it."


class _Counter:
    """Counts values as they are met. `note` ends the message about a limit."""

    def __init__(self, note: str) -> None:
        self._note = note
        self._values = self._characters = 0

    def add(self, place: str, level: int, characters: int = 0) -> None:
        self._values += 1
        self._characters += characters
        for count, maximum, unit in (
            (self._values, MAX_VALUES, "values"),
            (level, MAX_LEVELS, "levels"),
            (self._characters, SETTINGS_FILE.max_bytes, "characters"),
        ):
            if count > maximum:
                raise InputError(
                    f"{place}: is over the limit of {maximum:,} {unit}{self._note}. Simplify it."
                )


def check_python_settings(settings: Mapping[Any, Any], origin: str) -> None:
    """Holds a dict to the limits of a YAML file."""
    counter = _Counter(", or contains itself")

    def visit(value: Any, place: str, level: int) -> None:
        counter.add(place, level, len(value) if isinstance(value, str) else 0)
        if isinstance(value, str):
            checked_unicode(value, place)
        elif isinstance(value, int) and abs(value) >= 10**MAX_DIGITS:
            raise InputError(f"{place}: {_LONG_NUMBER}")
        elif isinstance(value, Mapping):
            for key, item in value.items():
                if not isinstance(key, str):
                    visit(key, place, level + 1)
                visit(item, place if level else f"{place}: {key}", level + 1)
        elif isinstance(value, list | tuple | range) or getattr(value, "shape", None):
            for item in value:
                visit(item, place, level + 1)

    visit(settings, origin, 0)


class _Loader(yaml.SafeLoader):
    yaml_implicit_resolvers = {
        None: [(_TAG + tag, re.compile(f"(?:{form})$")) for tag, form in _SCALARS.items()]
    }

    def __init__(self, text: str, origin: str) -> None:
        super().__init__(text)
        self._origin, self._counter, self._level = origin, _Counter(""), 0

    def compose_node(self, parent: Any, index: Any) -> Any:
        """Parsing is slow, so it stops at the limits. Keys do not count."""
        if index is not None or self._level > 1 + MAX_LEVELS:
            self._counter.add(f"{self._origin}, line {self.line + 1}", self._level)
        self._level += 1
        node = super().compose_node(parent, index)
        self._level -= 1
        return node


def parse_yaml(text: str, origin: str) -> tuple[Any, dict[KeyPath, int]]:
    """The data, and the line on which each key or item stands."""
    lines: dict[KeyPath, int] = {}
    try:
        loader = _Loader(text, origin)
        root = loader.get_single_node()
        if root is None:
            return None, lines
        counter = _Counter(" once aliases are expanded")
        _index(root, (), root.start_mark.line + 1, lines, origin, counter)
        return loader.construct_document(root), lines
    except yaml.MarkedYAMLError as error:
        mark = error.problem_mark or error.context_mark
        place = f"{origin}, line {mark.line + 1}" if mark else origin
        start = f" from line {error.context_mark.line + 1}" if error.context_mark else ""
        cause = f"{error.problem} ({error.context}{start})" if error.context else error.problem
    except (yaml.YAMLError, ValueError, LookupError, AttributeError, RecursionError) as error:
        if isinstance(error, InputError):
            raise
        place, cause = origin, str(error).split("\n")[0]
    fix = "Check indentation and brackets"
    if "\xa0" in text:
        line = text.count("\n", 0, text.index("\xa0")) + 1
        fix += f", and the no-break space on line {line}, which YAML does not take for a space"
    raise InputError(f"{place}: is not valid YAML: {cause}. {fix}.")


def grouped_numbers(text: str) -> Iterator[tuple[int, str]]:
    """Decimals of valid YAML, with their lines, whose point may be a thousands separator."""
    for token in yaml.scan(text, yaml.SafeLoader) if _GROUPED.search(text) else ():
        if isinstance(token, yaml.ScalarToken) and token.plain and _GROUPED.fullmatch(token.value):
            yield token.start_mark.line + 1, token.value


def _index(
    node: yaml.Node,
    path: KeyPath,
    line: int,
    lines: dict[KeyPath, int],
    origin: str,
    counter: _Counter,
) -> None:
    place = f"{origin}, line {line}"
    if path in lines:
        raise InputError(f"{place}: '{path[-1]}' is already set on line {lines[path]}. Keep one.")
    texts = (*path[-1:], node.value)
    counter.add(place, len(path), sum(len(text) for text in texts if isinstance(text, str)))
    lines[path] = line
    if isinstance(node, yaml.ScalarNode):
        if node.tag == f"{_TAG}int" and len(node.value) > MAX_DIGITS:
            raise InputError(f"{place}: {_LONG_NUMBER}")
        node.value = _join_surrogates(node.value, place)
    elif isinstance(node, yaml.MappingNode):
        for key, value in node.value:
            if not isinstance(key, yaml.ScalarNode):
                raise InputError(f"{place}: has a key that is not a plain word.")
            key.value = _join_surrogates(key.value, place)
            _index(value, (*path, key.value), key.start_mark.line + 1, lines, origin, counter)
    elif isinstance(node, yaml.SequenceNode):
        for index, item in enumerate(node.value):
            _index(item, (*path, index), item.start_mark.line + 1, lines, origin, counter)


def _join_surrogates(text: str, place: str) -> str:
    """JSON spells an emoji as two escapes, which PyYAML does not join."""
    joined = text.encode("utf-16", "surrogatepass").decode("utf-16", "surrogatepass")
    return checked_unicode(joined, place)
