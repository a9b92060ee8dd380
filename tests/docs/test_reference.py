"""The reference against the code, both ways: keys, defaults, commands, flags and public names."""

import dataclasses
import inspect
import re
import typing
from enum import Enum
from pathlib import Path

import pytest
import yaml
from pydantic import BaseModel

import dspark_sim
from dspark_sim.benchmark_results import Benchmark
from dspark_sim.experiment.inputs import open_experiment
from dspark_sim.files.bundled import bundled
from dspark_sim.policies.engines import Sglang
from dspark_sim.policies.table import POLICY_TYPES
from dspark_sim.profiles.profile import Profile
from dspark_sim.studies.baseline import Baseline
from dspark_sim.studies.planning.cases import list_cases
from dspark_sim.traces.files import _Metadata
from dspark_sim.traces.synthesis import Recipe
from dspark_sim.workloads import log_formats as formats
from tests.builders import ROOT, simulate
from tests.docs.commands import commands, flags_of, is_group
from tests.docs.manual import PAGES, code_in, read_page, section

# The section of the reference whose table has each model's keys.
KEY_TABLES = {
    "experiments.md#top-level": ["Experiment"],
    "experiments.md#profiles-and-traces-in-place": ["Deployments", "Deployment"],
    "formats.md#windows": ["Window"],
    "formats.md#scheduling": ["SchedulingCost"],
    "formats.md#kv-bytes": ["KvBytes"],
    "formats.md#error-band": ["ErrorBand"],
    "experiments.md#workload": ["WorkloadSettings"],
    "experiments.md#lengths": ["Uniform", "LogNormal", "Exponential", "Choice"],
    "../sessions.md#keys": ["SessionSettings"],
    "experiments.md#engine": ["EngineSettings"],
    "experiments.md#cluster": ["ClusterSettings"],
    "experiments.md#slo": ["Slo"],
    "policies.md#keys": ["PolicySettings"],
    "policies.md#ema": ["EmaSlot"],
    "experiments.md#replaying-a-file": ["ArrivalsFile", "LengthsFile"],
    "experiments.md#other-column-names": ["Columns"],
    "experiments.md#schedules": ["PeriodSettings"],
    "experiments.md#classes": ["ClassSettings"],
    "planning.md#settings": ["PlanSettings"],
    "../guides/ci.md#claims": ["Claim"],
    "formats.md#profile": ["Profile"],
    "formats.md#curves": ["DraftCurves", "VerifyCurve", "RequestCurve", "DraftCurve"],
    "formats.md#provenance": ["Provenance"],
    "formats.md#trace-metadata": ["_Metadata"],
    "formats.md#recipe": ["Recipe", "Figures"],
    "formats.md#baseline": ["Baseline", "Entry"],
}
PAUSES = {f"{name}Pause" for name in KEY_TABLES["experiments.md#lengths"]}  # with the same keys
LEAF_COMMANDS = [name for name, command in commands().items() if not is_group(command)]


def types_in(annotation):
    yield annotation
    for argument in typing.get_args(annotation):
        yield from types_in(argument)


def models_under(model):
    found = {model.__name__: model}
    for field in model.model_fields.values():
        for kind in types_in(field.annotation):
            if inspect.isclass(kind) and issubclass(kind, BaseModel):
                found |= models_under(kind)
    return found


def choices_of(annotation):
    literals = (kind for kind in types_in(annotation) if typing.get_origin(kind) is typing.Literal)
    return {value for kind in literals for value in typing.get_args(kind) if type(value) is str}


MODELS = {
    name: model
    for root in (dspark_sim.Experiment, Profile, Recipe, Baseline, _Metadata)
    for name, model in models_under(root).items()
}


def stated_default(cell):
    """A lone value in backticks, the word `required`, or None for a description."""
    if re.fullmatch(r"`[^`]+`", cell):
        return yaml.safe_load(cell.strip("`"))
    return "required" if cell == "required" else None


def key_default(field):
    if field.is_required():
        return "required"
    value = field.default
    if isinstance(value, list | dict):
        return value[0] if value else None
    return None if isinstance(value, BaseModel) else value


def option_default(option):
    if option.required:
        return "required"
    value = option.default
    if value is None and (stated := re.search(r"\[default: (\d+)\]", option.help or "")):
        return int(stated[1])
    if isinstance(value, Enum | Path):
        return value.value if isinstance(value, Enum) else value.as_posix()
    return None if value is False else value


def test_every_model_has_a_table():
    assert {name for names in KEY_TABLES.values() for name in names} == set(MODELS) - PAUSES


@pytest.mark.parametrize("link", KEY_TABLES)
def test_keys_defaults_and_choices(link):
    rows = {key: row for row in section(f"reference/{link}").rows("Key") for key in code_in(row[0])}
    fields = {}
    for name in KEY_TABLES[link]:
        for key, field in MODELS[name].model_fields.items():
            fields.setdefault(key, []).append(field)
    assert rows.keys() == fields.keys()
    for key, own in fields.items():
        defaults, stated = set(map(key_default, own)), stated_default(rows[key][1])
        if link != "policies.md#keys" or defaults != {None}:  # those are resolved by type, below
            assert stated == (defaults.pop() if len(defaults) == 1 else None), key
        if (link, key) != ("policies.md#keys", "type"):
            choices = {choice for field in own for choice in choices_of(field.annotation)}
            assert choices <= {code.strip('"') for code in code_in(" ".join(rows[key]))}, key


def test_each_policy_type_and_its_keys():
    rows = section("reference/policies.md#types").rows("Type")
    documented = {code_in(row[0])[0]: set(code_in(row[-1])) for row in rows}
    assert documented == {name: set(own.keys.model_fields) for name, own in POLICY_TYPES.items()}


def test_the_defaults_that_a_policy_gets_from_its_type():
    rows = section("reference/policies.md#keys").rows("Key")
    stated = {code_in(row[0])[0]: stated_default(row[1]) for row in rows}
    stated = {key: value for key, value in stated.items() if value not in (None, "required")}
    run = simulate(policies=[{"type": "dspark"}]).manifest["resolved"]["policies"]["dspark"]
    defaults = dataclasses.asdict(Sglang(1)) | run
    assert stated and stated == {key: defaults[key] for key in stated}


def test_every_command_has_a_section():
    anchors = set(read_page("docs/reference/commands.md").sections) - {"commands", "shared-options"}
    assert anchors == {name.replace(" ", "-") for name in LEAF_COMMANDS}


def option_rows(anchor):
    rows = section(f"reference/commands.md#{anchor}").rows("Option")
    return {code.split()[0]: row for row in rows for code in code_in(row[0])}


@pytest.mark.parametrize("name", ["", *LEAF_COMMANDS])
def test_options_and_their_defaults(name):
    anchor = name.replace(" ", "-") or "commands"
    rows, shared = option_rows(anchor), option_rows("shared-options")
    for paragraph in section(f"reference/commands.md#{anchor}").paragraphs:
        if paragraph.startswith("Shared options:"):
            rows |= {flag: shared[flag] for flag in code_in(paragraph)}
    options = flags_of(commands()[name])
    assert rows.keys() == options.keys()
    for flag, option in options.items():
        assert stated_default(rows[flag][1]) == option_default(option), flag


def test_public_names_and_their_arguments():
    documented = section("reference/python.md#public-names").names("Name")
    assert sorted(code.partition("(")[0] for code in documented) == sorted(dspark_sim.__all__)
    for code in documented:
        if inspect.isfunction(function := getattr(dspark_sim, code.partition("(")[0])):
            signature = inspect.signature(function)
            bare = [p.replace(annotation=p.empty) for p in signature.parameters.values()]
            assert code == f"{function.__name__}{inspect.Signature(bare)}"


@pytest.mark.parametrize(
    ("name", "link"),
    [
        ("Results", "python.md#results"),
        ("Plan", "python.md#plan"),
        ("Step", "python.md#step"),
        ("Outcome", "python.md#outcome"),
        ("Batch", "python.md#batch"),
    ],
)
def test_attributes(name, link):
    kind = getattr(dspark_sim, name)
    names = {field.name for field in dataclasses.fields(kind)} | set(vars(kind))
    public = {name for name in names if not name.startswith("_")}
    assert set(section(f"reference/{link}").names("Attribute")) == public


def test_exit_statuses():
    sections = read_page("docs/reference/failures.md").sections.values()
    documented = {int(row[0].strip("`")) for own in sections for row in own.rows("Status")}
    source = "".join(path.read_text("utf-8") for path in ROOT.glob("dspark_sim/cli/*.py"))
    constants = dict(re.findall(r"^([A-Z_]+) = (\d+)\b", source, re.MULTILINE))
    exits = re.findall(r"(?:Exit|[._]exit)\(([A-Z_]+|\d+)\)", source)
    assert documented == {0, *(int(constants.get(status, status)) for status in exits)}


@pytest.mark.parametrize(
    ("kind", "link"),
    [
        ("trace", "traces.md#bundled-traces"),
        ("profile", "profiles.md#bundled-profiles"),
        ("experiment", "reference/experiments.md#bundled-experiments"),
    ],
)
def test_bundled_inputs(kind, link):
    assert set(section(link).names("Name")) == set(bundled(kind))


def test_the_bundled_plan_has_a_case_for_each_policy():
    assert len(list_cases(open_experiment("capacity")).cases) == 3


def test_the_columns_of_benchmark_runs_are_ones_that_a_fit_reads():
    documented = section("profiles.md#benchmark-files").names("Column")
    assert set(documented) <= set(Benchmark.model_fields)


def test_each_format_of_arrivals():
    rows = section("reference/experiments.md#log-formats").rows("Format")
    documented = {row[0].split()[0].lower(): row for row in rows}
    assert documented.keys() == {known.name.split()[0].lower() for known in formats._FORMATS}
    for known in formats._FORMATS:
        *_, time, block = documented[known.name.split()[0].lower()]
        assert known.time_unit in (None, time)
        assert known.hash_block_tokens == (int(block) if block.isdecimal() else None)


def test_pages_that_the_source_names_exist():
    folders = ("dspark_sim", "experiments", "profiles", "traces", "benchmarks")
    files = (
        p for f in folders for p in (ROOT / f).rglob("*") if p.suffix in (".py", ".yaml", ".sh")
    )
    named = {page for p in files for page in re.findall(r"docs/\S+\.md", p.read_text("utf-8"))}
    assert named and named <= set(PAGES)
