import base64
import os
import re
import shutil
from contextlib import contextmanager
from dataclasses import replace
from xml.etree import ElementTree

import numpy as np
import pytest

from benchmark.store.candidates import NO_TARGET
from selection.report import render
from selection.report.figures.candidates import candidate_plate
from selection.report.figures.gains import gain_plate
from selection.report.options import Options
from selection.report.page import gallery
from selection.report.summary import Summary
from tests.selection.analysed_study import MARKUP, MATHS, write_study
from tests.selection.synthetic_tables import PACS, candidate, grid_rows, table_of

QUIET = ["--disable-background-networking", "--disable-component-update", "--no-pings"]


@pytest.fixture(scope="module")
def study(tmp_path_factory):
    return write_study(tmp_path_factory.mktemp("runs"))


@pytest.fixture(scope="module")
def html(study):
    return render([study.table()], "html")


@pytest.fixture(scope="module")
def browser():
    playwright = pytest.importorskip("playwright.sync_api")
    if not (chromium := shutil.which("chromium")):
        pytest.skip("needs Debian's chromium")
    with playwright.sync_playwright() as driver:
        flags = QUIET + ["--no-sandbox"] * (os.geteuid() == 0)
        yield driver.chromium.launch(executable_path=chromium, args=flags, timeout=120_000)


@contextmanager
def opened(browser, html, folder, width=1200):
    """Fails on any console message, script error or request but the page's own."""
    path = folder / "report.html"
    path.write_text(html, encoding="utf-8")
    page, complaints, requests = browser.new_page(viewport={"width": width, "height": 800}), [], []
    page.on("console", lambda message: complaints.append(message.text))
    page.on("pageerror", lambda error: complaints.append(str(error)))
    page.on("request", lambda request: requests.append(request.url))
    page.goto(path.as_uri())
    yield page
    page.close()
    assert complaints == []
    assert [url for url in requests if not url.startswith("data:")] == [path.as_uri()]


def column(page, title):
    at = page.locator(".listing th").all_text_contents().index(title) + 1
    return page.locator(f".listing td:nth-child({at})").all_text_contents()


def sort_by(page, title):
    page.get_by_role("button", name=title, exact=True).click()


def chapters_of(table):
    return {each.title: each for each in gallery.chapters(Summary("", table, Options()))}


def drawn(panel):
    from matplotlib.figure import Figure

    panel.draw(axes := Figure().add_subplot())
    return axes


def test_the_list_sorts_and_filters_offline(browser, html, study, tmp_path):
    expected = [f"{100 * each:.2f}" for each in sorted(study.table().rows["val_acc"])]
    with opened(browser, html, tmp_path) as page:
        assert column(page, "Val acc") not in (expected, expected[::-1])
        sort_by(page, "Val acc")
        assert column(page, "Val acc") == expected[::-1]
        sort_by(page, "Val acc")
        assert column(page, "Val acc") == expected
        page.get_by_role("searchbox").fill("irm s1")
        assert sorted(column(page, "Run")) == ["IRM-O-s1", "IRM-P-s1"]


def test_on_a_phone_names_are_text_and_every_picture_fits(browser, html, tmp_path):
    with opened(browser, html, tmp_path, width=360) as page:
        assert {MARKUP, MATHS} <= set(page.locator("td").all_text_contents())
        assert page.locator("b").count() == 0
        assert page.evaluate("document.documentElement.scrollWidth") <= 360
        sizes = page.evaluate("[...document.images].map(each => [each.naturalWidth, each.width])")
        assert len(sizes) > 12
        assert all(0.7 * natural <= shown <= 360 and natural for natural, shown in sizes)


def test_names_are_text_in_the_figures(html):
    pictures = re.findall(r'alt="([^"]*)" src="data:image/svg\+xml;base64,([^"]*)"', html)
    texts = {
        alt: {each.text for each in ElementTree.fromstring(base64.b64decode(svg)).iter()}
        for alt, svg in pictures
    }
    of_classes = [found for alt, found in texts.items() if alt.startswith(("Two", "Which"))]
    assert len(of_classes) == 3
    assert all({MARKUP, MATHS} <= found for found in of_classes)
    assert any({"_plain (unseen)", "</script>", MATHS} <= found for found in texts.values())


def test_the_page_leads_with_the_table_and_the_finding(html, study):
    finding = Summary("", study.table(), Options()).finding.split(",")[0]
    assert finding
    assert html.index("<table") < html.index(finding) < html.index("<img")


def test_the_marks_sit_on_the_picks_and_the_gains_on_the_estimates():
    summary = Summary("", table_of(grid_rows(), PACS), Options(criteria=("val", "variation")))
    rings = drawn(candidate_plate(summary).panels[1]).lines[-1].get_xydata()
    pool = summary.table.rows.query("target == 'C'")
    best, ours = pool.loc[pool["val_acc"].idxmax()], summary.measured[1].cells["C"].pick
    expected = {(best["v_mean"], 100 * best["val_acc"]), (ours.variation, ours.val_accuracy)}
    assert set(map(tuple, rings)) == expected
    gain = summary.comparisons[1].difference
    bar = drawn(gain_plate(summary).panels[0]).lines[-1].get_xdata()
    assert list(bar) == [gain.low, gain.mean, gain.high]


@pytest.mark.parametrize(
    ("rows", "has", "lacks"),
    [
        ([], "no candidates yet", "<img"),
        ([candidate("only", "L")], "scores. Report on the sweep", "Why a model varies <small"),
        ([candidate("a", NO_TARGET, target_acc=np.nan)], "No target", "Target acc"),
        ([candidate("a", v_mean=np.nan, val_acc=np.nan, target_acc=np.nan)], "All cand", "NaN"),
        (
            [{k: v for k, v in candidate(run).items() if not k.startswith("v_")} for run in "ab"],
            "The candidates and the picks",
            "When generalising",
        ),
    ],
    ids=["empty", "one candidate", "no target", "nothing known", "no variation"],
)
def test_any_table_gives_a_page(rows, has, lacks):
    page = re.sub(r'base64,[^"]*', "", render([table_of(rows)], "html"))
    assert has in page
    assert lacks not in page


def test_without_a_target_the_model_is_still_explained(tmp_path):
    found = chapters_of(write_study(tmp_path, [NO_TARGET], [0]).table())
    assert len(found["Why a model varies"].plates) == 2
    assert not any(each.uses_target for each in found.values())


def test_deleted_or_damaged_snapshots_cost_only_their_pictures(study, tmp_path):
    table = replace(study.table(), path=shutil.copytree(study.path, tmp_path / "copy"))
    snapshots = list(table.path.rglob("snapshots/*"))
    for path in snapshots:
        path.write_bytes(b"cut")
    assert "damaged" in chapters_of(table)["Why a model varies"].text
    for path in snapshots:
        path.unlink()
    found = chapters_of(table)
    assert "none is at hand" in found["Why a model varies"].text
    assert found["When generalising is possible"].plates


def test_the_cost_is_bounded_and_the_page_says_so(study, monkeypatch):
    monkeypatch.setattr(gallery, "MOST_CANDIDATES_POOLED", 3)
    monkeypatch.setattr(gallery, "LARGEST_SNAPSHOT", 100)
    found = chapters_of(study.table())
    assert "3 candidates, and the table 8" in found["When generalising is possible"].text
    assert "too large" in found["Why a model varies"].text


@pytest.mark.slow
def test_25000_candidates_sort_as_a_whole(browser, tmp_path):
    table = table_of(grid_rows(n_seeds=157), PACS)
    with opened(browser, render([table], "html"), tmp_path) as page:
        sort_by(page, "V")
        assert column(page, "V")[0] == f"{table.rows['v_mean'].max():.4f}"
        page.get_by_role("button", name="Show more").click()
        assert page.locator("output").text_content() == "100 of 25,120"
