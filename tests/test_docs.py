"""The docs' examples run, and their links lead somewhere."""

import re
import runpy

import pytest

from tests.sweeping import ROOT

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md")), *ROOT.glob("results/*.md")]


def examples(page):
    return re.findall(r"^```python\n(.*?)^```", page.read_text(), flags=re.MULTILINE | re.DOTALL)


def name_of(page):
    return str(page.relative_to(ROOT))


@pytest.mark.parametrize("page", [page for page in PAGES if examples(page)], ids=name_of)
def test_the_examples_run(page, tmp_path, monkeypatch):
    from selection.criteria import CRITERIA

    (tmp_path / "results").symlink_to(ROOT / "results")
    monkeypatch.chdir(tmp_path)
    script = tmp_path / "example.py"
    script.write_text("\n".join(examples(page)))
    registered = dict(CRITERIA)
    try:
        runpy.run_path(str(script), run_name="__main__")
    finally:
        CRITERIA.clear()
        CRITERIA.update(registered)


@pytest.mark.parametrize("page", PAGES, ids=name_of)
def test_relative_links_lead_to_files(page):
    links = re.findall(r"]\((?!https?:|#)([^)#\s]+)", page.read_text())
    assert [link for link in links if not (page.parent / link).exists()] == []
