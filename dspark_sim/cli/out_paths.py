"""Checks on where a command is told to write."""

import os
from pathlib import Path

from dspark_sim.errors import InputError


def refuse_existing(path: Path) -> None:
    """A place that cannot be written is refused too, before the work is done."""
    from dspark_sim.files.writing import check_writable

    if os.path.lexists(path):
        raise InputError(f"{path}: already exists. Choose another --out, or delete it.")
    check_writable(path)
