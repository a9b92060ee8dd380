"""Compiled kernels are kept, shared among processes, and never needed for a run to work."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import dspark_sim
from dspark_sim.kernel_cache import kernel_sources

# A small kernel stands in for the simulator's, which take many seconds to compile.
PROGRAM = """
import subprocess, sys
from dspark_sim.jit import kernel, on_first_compile

@kernel
def double(number):
    return 2 * number

with on_first_compile(lambda: print("compiled", flush=True)):
    print(double(21), flush=True)
if "--with-worker" in sys.argv:
    subprocess.run([sys.executable, __file__], check=True)
"""


@pytest.fixture
def start(tmp_path):
    (tmp_path / "program.py").write_text(PROGRAM)
    (tmp_path / "tmp").mkdir()

    def start(*arguments, cache="cache", **options):
        folders = {"NUMBA_CACHE_DIR": str(tmp_path / cache), "TMPDIR": str(tmp_path / "tmp")}
        return subprocess.Popen(
            [sys.executable, "program.py", *arguments],
            env=os.environ | folders,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
            **options,
        )

    return start


def test_processes_that_start_together_compile_once(start):
    outputs = [process.communicate() for process in [start() for _ in range(3)]]
    assert sorted(outputs) == [("42\n", ""), ("42\n", ""), ("compiled\n42\n", "")]


def test_a_damaged_kernel_is_compiled_again(start):
    start().communicate()
    (file,) = Path("cache").rglob("*double*")
    content = bytearray(file.read_bytes())
    content[len(content) // 2] ^= 1
    file.write_bytes(content)
    assert start().communicate() == ("compiled\n42\n", "")
    assert start().communicate() == ("42\n", "")


def test_without_a_writable_cache_a_run_still_shares_with_its_workers(start):
    Path("file").touch()
    out, err = start("--with-worker", cache="file/cache").communicate()
    assert out == "compiled\n42\n42\n"
    assert err.count("Set NUMBA_CACHE_DIR to a writable folder") == 1
    assert not list(Path("tmp").iterdir())
    assert not list(Path(dspark_sim.__file__).parent.rglob("*double*"))


def test_a_full_disk_does_not_stop_a_run(start):
    resource = pytest.importorskip("resource")
    process = start(preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (100, 100)))
    out, err = process.communicate()
    assert (process.returncode, out) == (0, "compiled\n42\n")
    assert "cannot keep the compiled simulator" in err
    assert not list(Path("cache").rglob("*double*"))


def test_a_changed_kernel_in_a_subfolder_is_compiled_again(start):
    package = Path(dspark_sim.__file__).parent
    shutil.copytree(package, "dspark_sim", ignore=shutil.ignore_patterns("__pycache__"))
    Path("dspark_sim/sim/nested").mkdir()
    Path("program.py").write_text("from dspark_sim.sim.nested.code import answer\nprint(answer())")
    for value in (1, 22):
        Path("dspark_sim/sim/nested/code.py").write_text(
            f"from dspark_sim.jit import kernel\n@kernel\ndef answer():\n    return {value}\n"
        )
        assert start().communicate() == (f"{value}\n", "")


def test_every_file_with_a_kernel_is_in_the_cache_key():
    sources = Path(dspark_sim.__file__).parent.rglob("*.py")
    with_kernels = {path for path in sources if b"kernel\ndef " in path.read_bytes()}
    assert with_kernels and with_kernels <= set(kernel_sources())
