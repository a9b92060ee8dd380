"""Finding a policy written in Python: in a file, by import path, as an entry point, or as given."""

import copy
import inspect
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import reduce
from importlib.metadata import entry_points
from pathlib import Path
from types import ModuleType, SimpleNamespace
from typing import Any

from dspark_sim.errors import InputError, suggest
from dspark_sim.experiment.settings.user_code import load_afresh, load_module
from dspark_sim.files.disk import read_text
from dspark_sim.limits import SETTINGS_FILE
from dspark_sim.policies.protocol import DraftPolicy
from dspark_sim.policies.scripted import describe

ENTRY_POINT_GROUP = "dspark_sim.policies"


@dataclass(frozen=True)
class Named:
    """A definition that any process can find. A file's text travels with it."""

    module: str  # an import path, or the file's path
    attribute: str
    text: str | None  # of the file
    digest: str  # of its source, and of the user's other modules that it uses

    def load(self) -> Any:
        module = load_module(self.module, self.text, self.digest)
        return reduce(getattr, self.attribute.split("."), module) if self.attribute else module


@dataclass(frozen=True)
class Given:
    """An object from the caller. It may depend on anything, so its results are never reused."""

    definition: Any
    unkeyable: object = field(default_factory=object)

    def load(self) -> Any:
        return self.definition


@dataclass(frozen=True)
class Factory:
    """Makes a fresh policy from a class, from an instance, or from a function of the step."""

    source: Named | Given
    params: Mapping[str, Any]

    def __call__(self) -> DraftPolicy:
        definition, params = self.source.load(), copy.deepcopy(dict(self.params))
        policy: Any
        if inspect.isclass(definition):
            policy = definition(**params)
        elif hasattr(definition, "choose"):
            policy = copy.deepcopy(definition)
        else:
            policy = SimpleNamespace(choose=lambda step: definition(step, **params))
        own: DraftPolicy = policy
        return own


def find(reference: Any, folder: Path) -> Named | Given:
    """`FILE.py[:NAME]`, `MODULE:NAME`, an entry point's name, or the object itself."""
    if not isinstance(reference, str):
        return Given(reference)
    location, colon, attribute = reference.rpartition(":")
    if not colon or reference.endswith(".py"):
        location, attribute = reference, ""
    text = None
    if location.endswith(".py"):
        path = folder / Path(location).expanduser()
        location, text = str(path), read_text(path, SETTINGS_FILE)
    elif not attribute:
        location, attribute = _entry_point(reference)
    module, digest = _guarded(lambda: load_afresh(location, text), reference)
    attribute = attribute or _only_policy(module, reference)
    if not hasattr(module, first := attribute.split(".")[0]):
        names = [name for name in vars(module) if not name.startswith("_")]
        raise InputError(f"{location} defines no '{first}'. {suggest(first, names)}")
    return Named(location, attribute, text, digest)


def checked(factory: Factory, reference: Any) -> DraftPolicy:
    """One instance, made now so that mistakes show before anything is simulated."""
    name = name_of(reference)
    definition = _guarded(factory.source.load, name)
    is_instance = hasattr(definition, "choose") and not inspect.isclass(definition)
    if inspect.ismodule(definition) or not (hasattr(definition, "choose") or callable(definition)):
        raise InputError(f"'{name}' has no `choose(self, step)` and is no function. Add one.")
    if is_instance and factory.params:
        raise InputError(f"'{name}' is already made, so `params` cannot reach it. Give its class.")
    if not is_instance:
        try:
            step = [] if inspect.isclass(definition) else [None]
            inspect.signature(definition).bind(*step, **factory.params)
        except TypeError as error:
            raise InputError(
                f"'{name}' does not take these `params`: {error}. Correct them."
            ) from None
    policy: DraftPolicy = _guarded(factory, name)
    return policy


def built_in(definition: type, **params: Any) -> Factory:
    return Factory(Named(definition.__module__, definition.__name__, None, ""), params)


def is_users(factory: object) -> bool:
    """Whether it makes a policy whose code is not this package's."""
    source = factory.source if isinstance(factory, Factory) else None
    return not (isinstance(source, Named) and source.module.startswith("dspark_sim."))


def short_name(reference: Any) -> str:
    return Path(name_of(reference).rpartition(":")[2]).name.removesuffix(".py")


def name_of(reference: Any) -> str:
    if isinstance(reference, str):
        return reference
    return str(getattr(reference, "__name__", type(reference).__name__))


def _guarded(load: Callable[[], Any], name: str) -> Any:
    try:
        return load()
    except (Exception, SystemExit) as error:  # the user's code may raise anything
        raise InputError(f"loading '{name}' raised {describe(error)}. Correct it.") from error


def is_entry_point(name: str) -> bool:
    return name in entry_points(group=ENTRY_POINT_GROUP).names


def _entry_point(name: str) -> tuple[str, str]:
    points = {point.name: point for point in entry_points(group=ENTRY_POINT_GROUP)}
    if name not in points:
        installed = f" {suggest(name, points)}" if points else ""
        raise InputError(
            f"'{name}' is no entry point of the group {ENTRY_POINT_GROUP}. Write FILE.py:NAME or "
            f"MODULE:NAME.{installed}"
        )
    return points[name].module, points[name].attr or ""


def _only_policy(module: ModuleType, reference: str) -> str:
    names = [
        name
        for name, value in vars(module).items()
        if inspect.isclass(value)
        and value.__module__ == module.__name__
        and hasattr(value, "choose")
    ]
    if len(names) != 1:
        raise InputError(
            f"'{reference}' defines {len(names)} classes with a `choose` method. Name the policy, "
            f"as in {reference}:{names[0] if names else 'NAME'}."
        )
    return names[0]
