"""What is to be estimated: a model, a GPU, a layout and an engine."""

from itertools import product
from math import prod
from pathlib import PurePath
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, BeforeValidator, Discriminator, Field, Tag, model_validator

from dspark_sim.limits import MAX_SWEPT_VALUES
from dspark_sim.schema import WHOLE, Reference, Section, Swept, invalid

WeightType = Literal["bf16", "fp16", "fp8", "int4", "mxfp4", "nvfp4"]
KvType = Literal["auto", "bf16", "fp16", "fp8"]
EngineName = Literal["vllm", "sglang", "trtllm", "atom"]

_Size = Annotated[int, Field(ge=1, le=512), WHOLE]
_TpSize = Annotated[
    Annotated[_Size, Tag("<size>")] | Annotated[Literal["auto"], Tag("<auto>")],
    Discriminator(lambda value: "<auto>" if value == "auto" else "<size>"),
]
_Fraction = Annotated[float, Field(gt=0, le=1)]
_GpuName = Annotated[  # YAML reads the short form `5090` as a number
    Reference, BeforeValidator(lambda value: str(value) if type(value) is int else value)
]


class Deployment(Section):
    """One replica. It has `tp` × `dp` GPUs, which `ep` shares."""

    model: Reference
    gpu: _GpuName
    tp: _TpSize = 1
    ep: _Size = 1
    dp: _Size = 1
    weights: WeightType | None = None
    kv: KvType = "auto"
    engine: EngineName = "vllm"
    memory_fraction: _Fraction | None = None

    @property
    def name(self) -> str:
        """In results and messages. It leaves out folders, owners and what is at its default."""
        stated = self.model_dump(exclude={"model", "gpu", "tp"}, exclude_defaults=True)
        parts = [
            PurePath(self.model.removesuffix("config.json")).name.removesuffix(".json") or "model",
            PurePath(self.gpu).name.removesuffix(".yaml"),
            "tp-auto" if self.tp == "auto" else f"tp{self.tp}",
            *(_NAME_PARTS.get(key, "{}").format(value) for key, value in stated.items()),
        ]
        return "-".join(parts)


_NAME_PARTS = {"ep": "ep{}", "dp": "dp{}", "kv": "kv-{}", "memory_fraction": "memory{:g}"}


class Deployments(Section):
    """A profile that is estimated in place. A list is swept."""

    model: Swept[Reference]
    """A name in the catalogue or on Hugging Face, a folder, or a config file."""
    gpu: Swept[_GpuName]
    """A name, or a data sheet in YAML."""
    tp: Swept[_TpSize] = [1]
    """Tensor parallelism. `auto` is for `plan`."""
    ep: Swept[_Size] = [1]
    """Expert parallelism, over the same GPUs."""
    dp: Swept[_Size] = [1]
    """Data-parallel attention. It sets `cluster.dp_ranks`."""
    weights: Swept[WeightType] | None = None
    """The default is the config's."""
    kv: Swept[KvType] = ["auto"]
    engine: Swept[EngineName] = ["vllm"]
    memory_fraction: Swept[_Fraction] | None = None
    """The default is the engine's."""

    @model_validator(mode="after")
    def _check(self) -> Self:
        if (count := prod(len(values) for _, values in self if values)) > MAX_SWEPT_VALUES:
            limit = f"over the limit of {MAX_SWEPT_VALUES:,}"
            raise invalid(f"makes {count:,} profiles, {limit}. Shorten a list.")
        return self

    def each(self) -> list[Deployment]:
        options = {key: values for key, values in self if values}
        return [
            Deployment(**dict(zip(options, own, strict=True))) for own in product(*options.values())
        ]


def _kind(value: Any) -> str:
    if isinstance(value, Deployment):
        return "<one>"
    return "<estimated>" if isinstance(value, dict | Deployments) else "<named>"


def _expanded(references: list[Any]) -> list[Any]:
    return [
        one
        for reference in references
        for one in (reference.each() if isinstance(reference, Deployments) else [reference])
    ]


ProfileReference = Annotated[
    Annotated[Reference, Tag("<named>")]
    | Annotated[Deployments, Tag("<estimated>")]
    | Annotated[Deployment, Tag("<one>")],
    Discriminator(_kind),
]
# After validation, each item is a name or one `Deployment`.
ProfileReferences = Annotated[Swept[ProfileReference], AfterValidator(_expanded)]
