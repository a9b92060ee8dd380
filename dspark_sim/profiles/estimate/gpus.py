"""GPUs' data sheets: the bundled ones, and the user's own."""

import os
import re
from functools import cache
from pathlib import Path
from typing import Annotated, Literal

import yaml
from pydantic import Field

from dspark_sim.errors import InputError, suggest
from dspark_sim.files.document import Document
from dspark_sim.schema import Count, Label, Section, Text

_Figure = Annotated[float, Field(ge=0.01, le=1e6)]


class Gpu(Section):
    """Arithmetic is dense, without sparsity. Links are in one direction, for one GPU."""

    version: Literal[1] = 1
    name: Label
    memory_gib: _Figure
    """As the driver reports it."""
    bandwidth_gb_s: _Figure
    bf16_tflops: _Figure
    fp8_tflops: _Figure | None = None
    fp4_tflops: _Figure | None = None
    link_gb_s: _Figure = 32
    """To the other GPUs of a node. The default is PCIe 4."""
    gpus_per_node: Count = 8
    network_gb_s: _Figure = 50
    """To other nodes."""
    host_link_gb_s: _Figure = 64
    """From host memory. The default is PCIe 5."""
    generation: (
        Literal["ampere", "ada", "hopper", "blackwell", "blackwell-rtx", "cdna3", "cdna4"] | None
    ) = None
    """Whose kernels it runs. Without one, they are taken to be of average quality."""
    aliases: list[Label] = []
    source: Text = ""
    unchecked: list[Label] = []
    """The keys whose figures were not compared with a source."""


@cache
def data_sheets() -> list[Gpu]:
    text = Path(__file__).with_name("gpus.yaml").read_bytes()
    return [Gpu.model_validate(sheet) for sheet in yaml.load(text, yaml.CSafeLoader)]


def find_gpu(reference: str, folder: Path = Path()) -> Gpu:
    path = folder / os.path.expanduser(reference)  # noqa: PTH111 (as in `locate`)
    if os.path.isfile(path):  # noqa: PTH113
        document = Document.read(path)
        if isinstance(document.data, dict):
            document.data = {"name": path.stem} | document.data
        return document.validate(Gpu)
    if reference.endswith((".yaml", ".yml")):
        raise InputError(f"no data sheet at '{path}'. Check the path.")
    for gpu in data_sheets():
        if _plain(reference) in map(_plain, [gpu.name, *gpu.aliases]):
            return gpu
    near = suggest(reference, [gpu.name.lower() for gpu in data_sheets()])
    raise InputError(f"unknown GPU '{reference}'. {near} Or give the path of a data sheet in YAML.")


def gpu_named_in(text: str) -> Gpu | None:
    """The bundled GPU that a description of hardware names, such as "2×B300, TP2"."""
    words = [_plain(word) for word in re.findall(r"[\w-]+", text, re.ASCII)]
    named = (g for g in data_sheets() if any(_plain(n) in words for n in (g.name, *g.aliases)))
    return next(named, None)


def _plain(name: str) -> str:
    return re.sub(r"^(nvidia|amd)|[-_ ]", "", name.lower())
