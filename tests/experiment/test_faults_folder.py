"""A results folder after a kill, with a rival run, and with damaged files."""

import errno
import fcntl
import os
import shutil
import subprocess
import sys
import warnings
from functools import partial
from pathlib import Path

import pandas as pd
import pytest

import dspark_sim
from dspark_sim.experiment import execution, store
from dspark_sim.experiment.folder import open_results_folder
from dspark_sim.files.writing import LOCK, locked
from tests.faults import (
    ENVIRONMENT,
    REPLACING,
    STORE,
    contents,
    results_in,
    run,
)

pytestmark = pytest.mark.usefixtures("tiny_inputs")


def states_during(action, folder):
    """Copies of the folder as a kill before each rename or removal would leave it."""
    copies = []

    def copying(function):
        def call(*arguments, **options):
            copies.append(shutil.copytree(folder, f"{folder}-{len(copies)}"))
            return function(*arguments, **options)

        return call

    with pytest.MonkeyPatch.context() as patch:
        for name in ("replace", "unlink"):
            patch.setattr(os, name, copying(getattr(os, name)))
        action()
    return copies


def reopen(folder):
    said = []
    with open_results_folder(Path(folder), said.append):
        return said


def assert_the_next_run_completes(folder, expected, **options):
    with warnings.catch_warnings(action="ignore"), pytest.MonkeyPatch.context() as patch:
        patch.setattr(execution, "attempt", lambda job: pytest.fail("finished work was lost"))
        run(out=folder, **options)
    assert results_in(folder) == expected and set(contents(folder)) == {*expected, STORE.name}


@pytest.mark.parametrize("has_earlier", [True, False])
def test_a_kill_while_saving_never_mixes_two_runs_and_loses_no_work(has_earlier):
    renamed = {"overrides": ["policies.0.name=b"]}
    run(records=True)
    if not has_earlier:
        for name in results_in("out"):
            Path("out", name).unlink()
    old = results_in("out")
    states = states_during(lambda: run(**renamed), "out")
    new = results_in("out")
    incomplete = 0
    for state in states:  # which grows, by a second kill
        found = results_in(state)
        assert found.items() <= old.items() or found.items() <= new.items()
        assert "manifest.json" not in found or found in (old, new)
        said = reopen(state)
        assert results_in(state) == found
        if found and "manifest.json" not in found:
            assert "stopped while saving" in said[0]
            incomplete += 1
        if state.count("-") == 1 and "manifest.json" not in found and incomplete == 1:
            finish = partial(assert_the_next_run_completes, state, new, **renamed)
            states += states_during(finish, state)
        else:
            assert_the_next_run_completes(state, new, **renamed)
    assert incomplete > len(new)


def test_ctrl_c_between_renames_leaves_no_manifest_and_loses_no_work(monkeypatch):
    run()
    before, replace = results_in("out"), os.replace

    def interrupted(source, target):
        replace(source, target)
        if Path(target).name == "gains.csv":
            monkeypatch.setattr(os, "replace", replace)
            raise KeyboardInterrupt

    monkeypatch.setattr(os, "replace", interrupted)
    with pytest.raises(KeyboardInterrupt):
        run(overrides=["policies.0.name=b"])
    assert "manifest.json" not in contents()
    Path("out/notes.txt").write_text("mine")
    with pytest.raises(dspark_sim.InputError, match=r"holds 'notes\.txt'"):
        run()
    Path("out/notes.txt").unlink()
    assert_the_next_run_completes("out", before)


def test_a_save_that_an_earlier_release_left_half_done():
    """It hid every old file, and staged every new one, under one token."""
    run()
    before = results_in("out")
    for name, content in before.items():
        Path("out", f".{name}.0123abcd-old.partial").write_bytes(content)
        if name != "gains.csv":
            Path("out", name).rename(f"out/.{name}.0123abcd.partial")
    interrupted = contents()
    assert "stopped while saving" in reopen("out")[0] and contents() == interrupted
    assert_the_next_run_completes("out", before)


def test_a_folder_is_refused_while_another_process_holds_it_and_no_longer(cli):
    run()
    before = contents()
    code = (
        "from pathlib import Path; from dspark_sim.files.writing import locked\n"
        "with locked(Path('out'), print): print(flush=True); input()"
    )
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", code], env=ENVIRONMENT, **pipes) as holder:
        holder.stdout.readline()
        for line in (line for line in REPLACING if "--out out " in f"{line} "):
            result = cli(*line.split())
            assert result.status == 2 and "another dspark-sim is writing here" in result.err
        holder.kill()
    assert contents() == before | {LOCK: b""}
    run()
    assert contents() == before


def test_a_run_holds_its_folder_from_its_first_point_to_its_last_rename(monkeypatch):
    refusals, replace = [], os.replace

    def with_a_rival(source, target):
        with pytest.raises(dspark_sim.InputError, match="another dspark-sim"):
            reopen("out")
        refusals.append(Path(target).name)
        replace(source, target)

    monkeypatch.setattr(os, "replace", with_a_rival)
    run()
    assert (refusals[0], refusals[-1]) == (STORE.name, "manifest.json")


def test_a_lock_that_was_removed_while_it_was_being_taken_is_taken_afresh(monkeypatch):
    flock = fcntl.flock

    def late(*arguments):
        monkeypatch.setattr(fcntl, "flock", flock)
        Path("out", LOCK).unlink()
        flock(*arguments)

    monkeypatch.setattr(fcntl, "flock", late)
    with locked(Path("out"), print), pytest.raises(dspark_sim.InputError, match="another"):
        reopen("out")
    assert not Path("out").exists()


def test_a_disk_without_locks_is_used_with_a_warning(monkeypatch):
    def refuse(*_):
        raise OSError(errno.ENOLCK, "No locks available")

    monkeypatch.setattr(fcntl, "flock", refuse)
    with pytest.warns(UserWarning, match="cannot be locked"):
        run()
    assert "summary.csv" in contents()


def test_no_flipped_bit_of_a_stored_point_is_believed_or_passed_over():
    run(overrides=["repeats=1"])
    good = STORE.read_bytes()
    for index in range(0, len(good), 5):
        damaged = bytearray(good)
        damaged[index] ^= 1 << index % 7
        STORE.write_bytes(damaged)
        said = []
        kept = store.Store(STORE.parent, said.append)._lines.values()
        assert len(said) == 1 and "damaged" in said[0]
        assert set(kept) <= set(good.splitlines())


@pytest.mark.parametrize(
    ("old", "new", "simulated"), [(b'"completed": 8', b'"completed": 9', 1), (b"tool", b"t00l", 0)]
)
def test_damage_to_the_store_is_said_and_mended(cli, old, new, simulated):
    run()
    before = contents()
    for name in results_in("out"):  # as after an interruption, no manifest vouches for the store
        Path("out", name).unlink()
    STORE.write_bytes(STORE.read_bytes().replace(old, new, 1))
    result = cli("run", "e.yaml", "--out", "out", "--no-report")
    assert "warning: out/points.jsonl: 1 line is damaged" in result.err
    assert f"and simulated {simulated}." in result.err and contents() == before


def test_a_folder_of_another_version_opens_and_says_so(monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(store, "code_version", lambda: "earlier")
        run()
    Path("out/.summary.csv.4242.partial").write_text("as 0.1.0 named them")
    with pytest.warns(UserWarning, match="2 lines are from another version") as caught:
        run()
    assert Path(caught[0].filename).name == "faults.py"  # the caller's line
    run(out="fresh")
    assert contents() == contents("fresh")


@pytest.mark.parametrize(
    "text",
    ["", '{"tool": "dspark-', "[]", '{"tool": "dspark-sim", "files": [1]}', "[" * 10**5, None],
    ids=lambda text: f"{text!s:.20}",
)
def test_a_damaged_manifest_is_named_and_its_advice_works(cli, text):
    run()
    good, manifest = contents(), Path("out/manifest.json")
    manifest.unlink() if text is None else manifest.write_text(text)
    before = contents()
    result = cli("run", "e.yaml", "--out", "out")
    assert result.status == 2 and "manifest.json: is missing or damaged" in result.err
    assert contents() == before
    for name in results_in("out"):
        Path("out", name).unlink()
    assert "simulated 0" in cli("run", "e.yaml", "--out", "out", "--no-report").err
    assert contents() == good


def test_result_tables_are_never_read_back():
    run()
    before = contents()
    Path("out/summary.csv").write_bytes(b"\xff\0")
    for given in ("out", pd.DataFrame()):
        with pytest.raises(dspark_sim.InputError, match="takes what `run` returns"):
            dspark_sim.plot(given)
    run()
    assert contents() == before


def test_a_file_that_a_policys_params_name_is_in_its_key():
    Path("mine.py").write_text(
        "import pathlib\n"
        "def read(step, file): return step.offered.clip(0, int(pathlib.Path(file).read_text()))\n"
    )
    policy = ["policies=[{type: python, policy: 'mine.py:read', params: {file: k.txt}}]"]
    with warnings.catch_warnings(action="error", category=UserWarning):
        for drafts in (0, 2):
            Path("k.txt").write_text(str(drafts))
            assert run(overrides=policy).summary.verify_len[0] == drafts + 1
    with pytest.warns(UserWarning, match="nothing else that it reads was checked"):
        run(overrides=policy)


def test_the_results_of_another_command_are_kept_whole(cli):
    def files(folder):
        return {path.name: path.read_bytes() for path in Path(folder).iterdir() if path.is_file()}

    def write(command):
        line = (command, "e.yaml", "--out", "both", "--no-report", "--set", "slo.ttft_ms=1e6")
        result = cli(*line, "--workers", 1)
        assert result.status == 0
        return " ".join(result.err.split())

    write("run")
    before = files("both")
    assert "earlier" not in write("run")
    assert "held the results of `run`, which are now in both/earlier-run." in write("plan")
    kept = files("both/earlier-run")
    assert kept.pop("points.jsonl") and before.pop("points.jsonl") and kept == before
    assert "both/earlier-plan." in write("run") and "both/earlier-run-2." in write("plan")
    assert "plan.csv" in files("both") and "summary.csv" not in files("both")
