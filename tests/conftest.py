import gc
import os
import sys
from types import SimpleNamespace

import pytest
from hypothesis import Phase, settings

from dspark_sim.cli.main import main

os.environ["OMP_NUM_THREADS"] = "1"  # on tiny models, threads only wait for each other

settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, phases=[Phase.generate, Phase.shrink]
)
settings.load_profile("seeded")

# Left to the end, one of these would keep a worker busy while the other idles. The first also
# compiles a simulator of its own, while the other worker compiles the one that all tests share.
LONGEST_FILES = ("test_bounds.py", "test_validation.py", "test_live.py")


def pytest_collection_modifyitems(items):
    rank = {name: index for index, name in enumerate(LONGEST_FILES)}
    items.sort(key=lambda item: rank.get(item.path.name, len(rank)))


def pytest_collection_finish():
    gc.freeze()  # or the garbage collector keeps walking all of torch and transformers


@pytest.fixture(autouse=True)
def in_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))  # a policy's folder joins it


@pytest.fixture
def tiny_inputs(in_empty_folder, monkeypatch):
    from tests import faults

    faults.write_inputs()
    faults.shrink_figures(monkeypatch)


@pytest.fixture
def cli(monkeypatch, capsys):
    """Runs the command in this process. An exception that escapes it fails the test."""

    def run(*arguments):
        monkeypatch.setattr(sys, "unraisablehook", sys.unraisablehook)  # restored afterwards
        monkeypatch.setattr(sys, "argv", ["dspark-sim", *map(str, arguments)])
        with pytest.raises(SystemExit) as exit_info:
            main()
        out, err = capsys.readouterr()
        return SimpleNamespace(status=exit_info.value.code, out=out, err=err)

    return run
