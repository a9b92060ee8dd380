"""YAML without its silent surprises, and the line of every value."""

import re
from typing import Any

import yaml

from dspark_sim.errors import InputError
from dspark_sim.files.disk import checked_unicode

KeyPath = tuple[str | int, ...]

_MOST_VALUES = 200_000  # after aliases are expanded
_MOST_DEPTH = 32
_TAG = "tag:yaml.org,2002:"
# YAML 1.1 would read `no` as false, `1e5` as text, `1:30` as 90, and `[1,024]` as [1, 20].
_SCALARS = {
    "null": r"~|null|Null|NULL|",
    "bool": r"true|True|TRUE|false|False|FALSE",
    "int": r"[-+]?(0|[1-9][0-9_]*)",
    "float": r"[-+]?(\d+\.\d*|\.\d+|\d+(?=[eE]))([eE][-+]?\d+)?|[-+]?\.inf|\.nan",
    "merge": r"<<",
}


class _Loader(yaml.SafeLoader):
    yaml_implicit_resolvers = {
        None: [(_TAG + tag, re.compile(f"(?:{form})$")) for tag, form in _SCALARS.items()]
    }


def parse_yaml(text: str, origin: str) -> tuple[Any, dict[KeyPath, int]]:
    """The data, and the line on which each key or item stands."""
    lines: dict[KeyPath, int] = {}
    try:
        loader = _Loader(text)
        root = loader.get_single_node()
        if root is None:
            return None, lines
        _index(root, (), root.start_mark.line + 1, lines, origin)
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
    raise InputError(f"{place}: is not valid YAML: {cause}. Check indentation and brackets.")


def _index(
    node: yaml.Node, path: KeyPath, line: int, lines: dict[KeyPath, int], origin: str
) -> None:
    if path in lines:
        raise InputError(
            f"{origin}, line {line}: '{path[-1]}' is already set on line {lines[path]}. Keep one."
        )
    if len(lines) >= _MOST_VALUES or len(path) > _MOST_DEPTH:
        raise InputError(
            f"{origin}, line {line}: holds over {_MOST_VALUES:,} values or {_MOST_DEPTH} levels "
            "once aliases are expanded. Simplify it."
        )
    lines[path] = line
    if isinstance(node, yaml.ScalarNode):
        # JSON spells an emoji as two escapes, which PyYAML does not join.
        joined = node.value.encode("utf-16", "surrogatepass").decode("utf-16", "surrogatepass")
        node.value = checked_unicode(joined, f"{origin}, line {line}")
    elif isinstance(node, yaml.MappingNode):
        for key, value in node.value:
            if not isinstance(key, yaml.ScalarNode):
                raise InputError(f"{origin}, line {line}: has a key that is not a plain word.")
            _index(value, (*path, key.value), key.start_mark.line + 1, lines, origin)
    elif isinstance(node, yaml.SequenceNode):
        for index, item in enumerate(node.value):
            _index(item, (*path, index), item.start_mark.line + 1, lines, origin)
