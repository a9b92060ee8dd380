"""Follows a page as its reader would: block after block, in one folder.

Shell blocks run in this process, Python blocks share a namespace, and YAML is validated. A comment
on the line above a block changes that, and a block that nothing checks is a failure.

    <!-- file: NAME -->       It is saved under that name, for a later block to use.
    <!-- output -->           Its lines are in what the block before printed. `...` is any text.
    <!-- exit: N -->          Its last command ends with this status.
    <!-- not run: REASON -->  One of `REASONS`. Its commands, flags and paths are still checked.
    <!-- run by: TEST -->     Likewise, for a slow command that this test file runs.
    <!-- diagram -->          It is a picture or a listing.
"""

import re
import subprocess
import sys
from pathlib import Path

import matplotlib
import yaml

from dspark_sim.experiment.inputs import open_experiment
from dspark_sim.experiment.sweep import expand
from dspark_sim.profiles.files import read_profile
from dspark_sim.traces.files import read_trace
from tests.builders import ROOT
from tests.docs.commands import check_mentions, split_lines
from tests.docs.user_files import provide_files

REASONS = (
    "GPU",
    "download",
    "live engine",
    "install",
    "benchmark",
    "test suite",
    "cluster",
    "other service",
)
_MARKERS = {"file", "output", "exit", "not run", "run by", "diagram"}
_VIEWERS = ("cat", "head", "ls")
_AROUND_A_FRAGMENT = {
    "version": 1,
    "profile": "qwen3-8b-h100",
    "trace": "smollm2-pair",
    "workload": {"concurrency": 4},
    "policies": [{"type": "mtp"}, {"type": "fixed", "k": 7}, {"type": "dspark"}],
}


class Reader:
    def __init__(self, cli, capsys):
        self._cli, self._capsys = cli, capsys
        self._namespace = {"__name__": "__main__"}
        self._printed = ""

    def follow(self, page, name="page"):
        matplotlib.use("agg")
        sys.path.insert(0, str(Path.cwd()))
        for index, block in enumerate(page.blocks):
            try:
                self._take(block, later="".join(b.text for b in page.blocks[index + 1 :]))
            except Exception as error:
                error.add_note(f"In the block at {name}:{block.line}")
                raise

    def _take(self, block, later):
        markers = block.markers
        assert markers.keys() <= _MARKERS, f"unknown marker in {markers}"
        if "not run" in markers:
            assert markers["not run"] in REASONS, f"the reason must be one of {REASONS}"
            _check_without_running(block)
        elif "run by" in markers:
            _check_without_running(block)
            test = (ROOT / markers["run by"]).read_text(encoding="utf-8")
            for _, command, *_ in split_lines(block.text):
                assert f'cli("{command}"' in test, f"{markers['run by']} does not run {command}"
        elif "diagram" in markers:
            assert block.language in ("", "text"), "a diagram is a text block"
        elif "output" in markers:
            _check_output(block.text, self._printed)
        elif "file" in markers:
            self._save(block, Path(markers["file"]), later)
        else:
            provide_files(block.text)
            self._printed = self._run(block)

    def _save(self, block, path, later):
        path.write_text(block.text, encoding="utf-8")
        provide_files(block.text)
        if block.language == "yaml":
            _validate(path)
        else:
            assert path.stem in later, f"no later block uses {path}"

    def _run(self, block):
        if block.language == "sh":
            return self._run_shell(block.text, int(block.markers.get("exit", 0)))
        if block.language == "python":
            return self._run_python(block.text)
        assert block.language == "yaml", "nothing checks this block. See tests/docs/runner.py."
        settings = yaml.safe_load(block.text)
        path = Path("block.yaml")
        fragment = "version" not in settings
        path.write_text(yaml.safe_dump(_AROUND_A_FRAGMENT | settings) if fragment else block.text)
        _validate(path)
        return ""

    def _run_shell(self, text, last_status):
        printed, lines = "", split_lines(text)
        for words in lines:
            status, output = self._run_command(words)
            wanted = last_status if words is lines[-1] else 0
            assert status == wanted, f"{' '.join(words)} ended with {status}:\n{output}"
            printed += output
        return printed

    def _run_command(self, words):
        program, *arguments = (expanded for word in words for expanded in _matches(word) or [word])
        if program in _VIEWERS:
            done = subprocess.run([program, *arguments], capture_output=True, encoding="utf-8")
            return done.returncode, done.stderr + done.stdout
        assert program == "dspark-sim", f"{program} is not run here. Mark the block with a reason."
        redirected = arguments[-2:-1] == [">"]
        done = self._cli(*(arguments[:-2] if redirected else arguments))
        if redirected:
            Path(arguments[-1]).write_text(done.out, encoding="utf-8")
        return done.status, done.err + ("" if redirected else done.out)

    def _run_python(self, text):
        known = set(self._namespace)
        exec(compile(text, "<block>", "exec"), self._namespace)
        for name in self._namespace.keys() - known:
            if name.startswith("test_"):
                self._namespace[name]()
        out, err = self._capsys.readouterr()
        return err + out


def _matches(word):
    return sorted(map(str, Path().glob(word))) if "*" in word else []


def _check_without_running(block):
    if block.language == "python":
        compile(block.text, "<block>", "exec")
    elif block.language == "yaml":
        yaml.safe_load(block.text)
    check_mentions(block.text, whole_commands=True)


def _validate(path):
    keys = yaml.safe_load(path.read_text(encoding="utf-8"))
    if "verify" in keys:
        read_profile(path)
    elif "domains" in keys:
        read_trace(path)
    else:
        expand(open_experiment(path))


def _check_output(shown, printed):
    """Spacing is ignored, so that a page may wrap a long sentence."""
    rest = " ".join(printed.split())
    assert shown.replace("...", "").strip(), "the output block shows nothing"
    for line in filter(str.strip, shown.splitlines()):
        pattern = ".*?".join(map(re.escape, " ".join(line.split()).split("...")))
        if line.strip() != "...":
            found = re.search(rf"(?<!\S){pattern}(?!\S)", rest)
            assert found, f"{line!r} is not in what was printed:\n{printed}"
            rest = rest[found.end() :]
