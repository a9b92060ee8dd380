"""The README and the guides, each followed from an empty folder."""

from pathlib import Path

import pytest

from tests.docs.manual import read_page

PROMISED_FILES = {
    "README.md": ["results/v4-flash/report.html", "results/v4-flash/frontier.png"],
    "docs/guides/planner.md": ["fleet/plan.csv", "fleet/report.html", "fleet/experiment.yaml"],
    "docs/guides/researcher.md": ["results/bar/frontier.png", "bar.pdf"],
    "docs/guides/ci.md": ["gate.json", "check.xml", "check.md"],
}


@pytest.mark.filterwarnings("ignore:.*policy in Python were reused")
@pytest.mark.parametrize("name", PROMISED_FILES)
def test_a_guide_leads_to_its_answer(name, reader):
    reader.follow(read_page(name), name)
    assert all(Path(file).stat().st_size > 200 for file in PROMISED_FILES[name])
