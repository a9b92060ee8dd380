"""The runner notices each way in which a page can be wrong."""

import pytest

from tests.docs.manual import parse_page


def block(language, text, marker=None):
    return (f"<!-- {marker} -->\n" if marker else "") + f"```{language}\n{text}\n```\n"


INIT = block("sh", "dspark-sim init")
FAULTS = {
    "nothing checks": block("toml", "a = 1"),
    "nothing checks this": "Indented:\n\n    dspark-sim init\n",
    "is not run here": block("sh", "pip install ."),
    "ended with 2": block("sh", "dspark-sim run missing.yaml"),
    "ended with 0": block("sh", "dspark-sim init", "exit: 1"),
    "is not in what was printed": INIT + block("text", "Wrote experiment", "output"),
    "is not in what": INIT + block("text", "Run it\nWrote", "output"),
    "shows nothing": INIT + block("text", "...", "output"),
    "the reason must be": block("sh", "dspark-sim init", "not run: slow"),
    "unknown marker": block("sh", "dspark-sim init", "skip"),
    "has no --fast": block("sh", "dspark-sim run a \\\n  --fast", "not run: GPU"),
    "no command `trace make`": block("yaml", "run: dspark-sim trace make", "not run: GPU"),
    "Missing": block("sh", "dspark-sim trace record --target a", "not run: GPU"),
    "not published": block("sh", "pip install 'dspark-sim[dask]'", "not run: install"),
    "no target": block("sh", "make nothing", "not run: install"),
    "has no benchmarks/gone.py": block("sh", "python benchmarks/gone.py", "not run: benchmark"),
    "does not run plan": block(
        "sh", "dspark-sim plan a", "run by: tests/studies/test_validation.py"
    ),
    "unknown key 'rates'": block("yaml", "workload: {rates: 1}"),
    "no later block uses": block("python", "x = 1", "file: unused.py"),
    "from the test": block("python", "def test_it():\n    assert False, 'from the test'"),
}


@pytest.mark.parametrize("message", FAULTS)
def test_a_wrong_page_fails(message, reader):
    with pytest.raises(Exception, match=message):
        reader.follow(parse_page(FAULTS[message]))


def test_anchors_are_githubs():
    page = parse_page("# The `a.csv` file's use\n## Twice\n## Twice\n")
    assert list(page.sections) == ["the-acsv-files-use", "twice", "twice-1"]
