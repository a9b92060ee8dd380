"""Reading and writing a profile as YAML."""

import re
from pathlib import Path
from typing import Any

import yaml

from dspark_sim.files.document import Document
from dspark_sim.files.writing import write_bytes
from dspark_sim.profiles.profile import Profile

_WIDTH = 88  # PyYAML breaks a line at the first gap after this


def read_profile(path: Path) -> Profile:
    document = Document.read(path)
    document.check_version(newest=1)
    return document.validate(Profile)


def write_profile(profile: Profile, path: Path) -> None:
    write_bytes(path, profile_bytes(profile))


def profile_bytes(profile: Profile) -> bytes:
    """Only the fields that were set: an unstated `gpus` must stay unstated."""
    fields = profile.model_dump(mode="json", exclude_unset=True)
    text = yaml.dump(fields, Dumper=_Dumper, sort_keys=False, allow_unicode=True, width=_WIDTH)
    return text.encode()


class _Dumper(yaml.SafeDumper):
    def increase_indent(self, flow: bool = False, indentless: bool = False) -> None:
        super().increase_indent(flow, indentless=False)

    def represent_items(self, items: list[Any]) -> yaml.Node:
        numbers = all(isinstance(item, int | float) for item in items)
        return self.represent_sequence("tag:yaml.org,2002:seq", items, flow_style=numbers)

    def represent_text(self, text: str) -> yaml.Node:
        # PyYAML would leave `1e5` bare, which we read as a number, and would lose a U+0085.
        fragile = re.fullmatch(r"[-+.\d_eE]+", text) or not text.isprintable()
        return self.represent_scalar("tag:yaml.org,2002:str", text, style='"' if fragile else None)


_Dumper.add_representer(list, _Dumper.represent_items)
_Dumper.add_representer(str, _Dumper.represent_text)
