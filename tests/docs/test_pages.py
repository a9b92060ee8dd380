"""Every other page's blocks, and what every page's prose points to."""

from urllib.parse import unquote, urlsplit

import pytest

from tests.builders import ROOT
from tests.docs.commands import check_mentions
from tests.docs.manual import PAGES, read_page
from tests.docs.test_guides import PROMISED_FILES


def targets(name):
    """The file and the anchor of each relative link."""
    for link in map(urlsplit, read_page(name).links):
        if not link.scheme:
            path = (ROOT / name).parent / unquote(link.path) if link.path else ROOT / name
            yield path.resolve().relative_to(ROOT.resolve()).as_posix(), unquote(link.fragment)


@pytest.mark.parametrize("name", [name for name in PAGES if name not in PROMISED_FILES])
def test_every_block_works(name, reader):
    reader.follow(read_page(name), name)


@pytest.mark.parametrize("name", PAGES)
def test_commands_and_paths_in_prose_exist(name):
    for code in read_page(name).code_spans:
        check_mentions(code, whole_commands=False)


@pytest.mark.parametrize("name", PAGES)
def test_links_lead_somewhere(name):
    for file, anchor in targets(name):
        assert (ROOT / file).exists(), file
        assert not anchor or anchor in read_page(file).sections, f"{file}#{anchor}"


def test_the_readme_lists_every_page():
    assert set(PAGES) - {file for file, _ in targets("README.md")} <= {"README.md"}


def test_every_figure_is_shown():
    shown = {ROOT / file for name in PAGES for file, _ in targets(name)}
    assert set(ROOT.glob("docs/**/*.png")) <= shown
