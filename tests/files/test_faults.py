"""Full disks and unwritable places: earlier files survive, and none is left half written."""

import errno
import io
import itertools
import os
from contextlib import contextmanager
from pathlib import Path

import pytest

import dspark_sim
from dspark_sim.files import writing
from tests.faults import (
    CREATING,
    REPLACING,
    STORE,
    command,
    contents,
    python,
    results_in,
    run,
)

pytestmark = pytest.mark.usefixtures("tiny_inputs")


@contextmanager
def disk_full_at(nth):
    """The nth write, sync or rename under out/ fails, a write after half of its bytes."""
    calls, failures, own = itertools.count(), [], set()
    open_path, replace, fsync = Path.open, os.replace, os.fsync

    def count(kind, before_failing=lambda: None):
        if next(calls) == nth:
            before_failing()
            failures.append(kind)
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    class Filling(io.FileIO):
        def write(self, content):
            count("write", lambda: os.write(self.fileno(), content[: len(content) // 2]))
            return super().write(content)

        def close(self):
            own.discard(None if self.closed else self.fileno())
            super().close()

    def open_filling(path, mode="r", *arguments, **options):
        if path.parent != Path("out") or mode.startswith("r"):
            return open_path(path, mode, *arguments, **options)
        own.add((file := Filling(path, mode)).fileno())
        return file

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Path, "open", open_filling)
        patch.setattr(os, "fsync", lambda fd: count("sync") if fd in own else fsync(fd))
        patch.setattr(
            os,
            "replace",
            lambda a, b: (Path(b).parent == Path("out") and count("rename")) or replace(a, b),
        )
        yield failures


@pytest.mark.parametrize("line", [*REPLACING, *CREATING])
def test_a_disk_that_fills_at_any_write_loses_nothing(cli, line):
    if line in REPLACING:
        assert cli(*line.split()).status == 0
    before = contents()
    # A single file takes three steps. Every step of a set is tried for `run`.
    for nth in itertools.count(step=7 if line.startswith(("plan", "tune", "validate")) else 1):
        with disk_full_at(nth) as failures:
            result = cli(*(line + REPLACING.get(line, "")).split())
        if not failures:
            break
        assert result.status == 2
        if "incomplete" in result.err:  # a rename failed, after all of a set had been written
            assert failures == ["rename"] and line.startswith(("run", "plan", "tune", "validate"))
            assert "manifest.json" not in contents() or results_in("out").items() <= before.items()
            assert contents().get(STORE.name) == before.get(STORE.name)
            assert cli(*line.split()).status == 0 and before.items() <= contents().items()
            for name in contents().keys() - before.keys():
                assert line.startswith("validate")  # its folder may hold anything
                Path("out", name).unlink()
        assert contents() == before
        assert (
            "error: out/" in result.err and "No space" in result.err and "Make room" in result.err
        )
    assert nth >= 3 and result.status == 0
    assert contents() and not [name for name in contents() if name.startswith(".")]


def test_points_that_were_stored_before_the_disk_filled_are_kept(cli):
    with disk_full_at(4), pytest.raises(dspark_sim.InputError, match="jsonl: cannot be written"):
        run(overrides=["repeats=5"])
    assert list(contents()) == [STORE.name]
    result = cli("run", "e.yaml", "--out", "out", "--no-report", "--set", "repeats=5")
    assert "Reused 2 stored runs, and simulated 3" in result.err and "damaged" not in result.err


def test_a_real_limit_on_file_size():
    run()
    before = results_in("out")
    limit = "import resource; resource.setrlimit(resource.RLIMIT_FSIZE, (4096, 4096))"
    result = command("run e.yaml --out out --no-report --records --workers 1", limit)
    assert result.returncode == 2 and "Traceback" not in result.stderr
    assert "requests.parquet: cannot be written: File too large" in result.stderr
    assert results_in("out") == before and set(contents()) == {*before, STORE.name}


@pytest.mark.parametrize(
    "line", [*REPLACING, *CREATING, "profile fit costs.csv --drafter block --out out/p.yaml"]
)
def test_a_place_under_a_file_is_refused_before_simulating(cli, line):
    Path("out").write_text("mine")
    result = cli(*line.split())
    assert result.status == 2 and result.err.startswith("error: out")
    assert "A file stands where a folder must be" in result.err and "another place" in result.err
    assert Path("out").read_text() == "mine"


def test_a_read_only_folder():
    """Root may write anywhere, so it becomes another user."""
    run()
    before = contents()
    code = """
import os
from pathlib import Path
from dspark_sim.files import writing
from filelock import FileLock
if not os.geteuid():
    os.seteuid(65534)
for write in (writing.locked(Path(), print).__enter__, lambda: writing.write_bytes(Path("a"), b"")):
    try:
        write()
    except ValueError as error:
        print(error)
"""
    Path("out").chmod(0o555)
    result = python(code, cwd="out")
    Path("out").chmod(0o755)
    assert result.stdout.count("cannot be written: Permission denied") == 2, result.stderr
    assert contents() == before


@pytest.mark.parametrize("out", ["x" * 300, "a\0b", "e.yaml", "dangling"])
@pytest.mark.parametrize("function", [dspark_sim.run, dspark_sim.plan])
def test_impossible_folders_from_python(function, out):
    Path("dangling").symlink_to("nowhere")
    with pytest.raises(dspark_sim.InputError, match="Choose another"):
        function("e.yaml", out=out)


def test_links_and_pipes_are_written_through_and_long_names_fit():
    Path("link").symlink_to("costs.csv")
    os.mkfifo("pipe")
    reader = os.open("pipe", os.O_RDONLY | os.O_NONBLOCK)
    for name in ("link", "pipe", "n" * 255):
        writing.write_bytes(Path(name), b"new")
    assert Path("link").is_symlink() and Path("pipe").is_fifo()
    assert os.read(reader, 9) == Path("costs.csv").read_bytes() == Path("n" * 255).read_bytes()
    os.close(reader)
