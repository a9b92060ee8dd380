"""Shell text against the command line, the Makefile and the checkout, without running it."""

import re
import shlex
from functools import cache

import typer

from dspark_sim.cli.app import app
from tests.builders import ROOT

_INVOCATION = re.compile(r"(?:^|[\s/])dspark-sim +([^\n|;&>]*)", re.MULTILINE)
_CHECKOUT_PATH = re.compile(r"(?<![\w/.-])(?:benchmarks|tests|dspark_sim|docs)/[\w./-]*\w")


@cache
def commands():
    """By their words, such as `trace synth`. The program itself is the empty string."""

    def walk(command, words):
        yield " ".join(words), command
        for name, child in getattr(command, "commands", {}).items():
            yield from walk(child, [*words, name])

    return dict(walk(typer.main.get_command(app), []))


def is_group(command):
    return hasattr(command, "commands")


def flags_of(command):
    return {
        flag: parameter
        for parameter in command.params
        for flag in (*parameter.opts, *parameter.secondary_opts)
        if flag.startswith("--")
    }


def split_lines(text):
    lines = (shlex.split(line, comments=True) for line in text.replace("\\\n", " ").splitlines())
    return [words for words in lines if words]


def check_mentions(text, whole_commands):
    """Prose may name a command alone; a block must also give what the command requires."""
    text = re.sub(r"(^|\s)#.*", "", text.replace("\\\n", " "))
    for line in text.splitlines():
        if "pip " in line:
            bare_name = re.search(r"""install (-\S+ )*['"]?dspark[-_]sim(\[|['"]|\s|=|$)""", line)
            assert not bare_name, f"{line}: the package is not published. Give a path or a wheel."
        elif not line.lstrip().startswith(("cd ", "git ")):
            for arguments in _INVOCATION.findall(line):
                _check_invocation(shlex.split(arguments), whole_commands)
    targets = re.findall(r"^([\w-]+):", (ROOT / "Makefile").read_text(), re.MULTILINE)
    for target in re.findall(r"^make +([a-z][\w-]*)", text, re.MULTILINE):
        assert target in targets, f"the Makefile has no target {target}"
    for path in _CHECKOUT_PATH.findall(text):
        assert list(ROOT.glob(f"{path}*")), f"the checkout has no {path}"
    if re.fullmatch(r"\w+/[\w/]+\.py", text):
        assert any((top / text).exists() for top in (ROOT, ROOT / "dspark_sim")), f"no {text}"


def _check_invocation(words, whole):
    name = ""
    while is_group(commands()[name]) and words and not words[0].startswith("-"):
        name = f"{name} {words.pop(0)}".strip()
        assert name in commands(), f"there is no command `{name}`"
    command = commands()[name]
    for flag in (word.partition("=")[0] for word in words if word.startswith("--")):
        assert flag in {*flags_of(command), "--help"}, f"`dspark-sim {name}` has no {flag}"
    if whole and not is_group(command) and "--help" not in words:
        command.make_context(name, words)
