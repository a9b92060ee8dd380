"""Finding a model: on disk, in the bundled catalogue, or on Hugging Face."""

import difflib
import os
import re
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

import yaml

from dspark_sim.errors import InputError
from dspark_sim.profiles.estimate.architecture import Checkpoint
from dspark_sim.profiles.estimate.configs import read_config

CATALOGUE = Path(__file__).with_name("models.yaml")


@cache
def catalogue() -> dict[str, Any]:
    """The fields of a `Checkpoint`, by Hugging Face name."""
    models: dict[str, Any] = yaml.load(CATALOGUE.read_bytes(), yaml.CSafeLoader)
    return models


def find_model(reference: str, folder: Path = Path()) -> Checkpoint:
    path = folder / os.path.expanduser(reference)  # noqa: PTH111 (as in `locate`)
    if os.path.isfile(path):  # noqa: PTH113
        return read_config(path)
    if os.path.isfile(path / "config.json"):  # noqa: PTH113
        return read_config(path / "config.json")
    names = {form.lower(): name for name in catalogue() for form in (name.split("/")[1], name)}
    if reference.lower() in names:
        return Checkpoint.model_validate(catalogue()[names[reference.lower()]])
    if os.path.isdir(path):  # noqa: PTH112
        raise InputError(f"the folder '{path}' has no config.json. Give the model's own folder.")
    near = dict.fromkeys(map(names.get, difflib.get_close_matches(reference.lower(), names, 5)))
    fix = "Give its config.json, or a name that `dspark-sim list` shows."
    if near:
        fix = f"Did you mean {' or '.join(map(repr, list(near)[:3]))}? {fix}"
    missing = f"the model '{reference}' is not a file, a folder or a name in the catalogue"
    if not re.fullmatch(r"\w[\w.-]*/\w[\w.-]*", reference) or reference.endswith(".json"):
        raise InputError(f"{missing}. {fix}")

    from huggingface_hub import errors, hf_hub_download

    try:
        config = hf_hub_download(reference, "config.json")
        with suppress(errors.EntryNotFoundError):
            hf_hub_download(reference, "hf_quant_config.json")
    except Exception as error:  # its HTTP client's errors have no common base with its own
        cause = type(error).__name__
        raise InputError(f"{missing}, and Hugging Face did not give it ({cause}). {fix}") from None
    return read_config(Path(config))
