"""The traces, profiles and experiments that ship with the package, addressed by name."""

import os
from pathlib import Path
from typing import Literal

from dspark_sim.errors import InputError, suggest

Kind = Literal["experiment", "profile", "trace"]

_SUFFIXES = (".yaml", ".parquet")  # a trace is its rows, or the recipe that generates them
_PACKAGE = Path(__file__).parent.parent
# A wheel holds the data inside the package; a checkout holds it beside the package.
_ROOT = _PACKAGE / "bundled" if (_PACKAGE / "bundled").is_dir() else _PACKAGE.parent


def bundled(kind: Kind) -> dict[str, Path]:
    paths = [path for suffix in _SUFFIXES for path in (_ROOT / f"{kind}s").glob(f"*{suffix}")]
    return dict(sorted({path.stem: path for path in paths}.items()))


def locate(kind: Kind, reference: str, folder: Path = Path()) -> Path:
    """The file at `reference`, taken from `folder`, or else the bundled one of that name."""
    path = folder / os.path.expanduser(reference)  # noqa: PTH111 (Path's raises on `~nobody`)
    if os.path.isfile(path):  # noqa: PTH113 (Path's raises on a name that is too long)
        return path
    names = bundled(kind)
    if reference in names:
        return names[reference]
    if os.path.exists(path) and not os.path.isdir(path):  # noqa: PTH110, PTH112
        raise InputError(f"the {kind} '{path}' is a pipe or a device. Save it to a file.")
    raise InputError(
        f"no {kind} file at '{path}', and no bundled {kind} of that name. "
        f"{suggest(reference, names)}"
    )
