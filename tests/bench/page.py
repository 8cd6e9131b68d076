"""How long the page for 8,000 candidates takes to write, to open and to sort."""

from selection.report import render
from tests.bench.harness import timed
from tests.browsing import chromium
from tests.selection.synthetic_tables import PACS, grid_rows, table_of

_DRAWN = "new Promise(done => requestAnimationFrame(() => setTimeout(done)))"
_SORTED = """table => new Promise(done => {
  table.addEventListener("sort-end", () => requestAnimationFrame(() => setTimeout(done)));
  table.tHead.rows[0].cells[2].click();
})"""


def times(place):
    path, table = place.scratch / "report.html", table_of(grid_rows(n_seeds=50), PACS)
    writing, html = timed(render, [table], "html")
    path.write_text(html, encoding="utf-8")
    with chromium() as browser:
        tabs = [browser.new_page() for _ in range(3)]
        unused = iter(tabs)

        def open_page():
            tab = next(unused)
            tab.goto(path.as_uri())
            tab.evaluate(_DRAWN)

        opening, _ = timed(open_page, repeats=len(tabs))
        listing = tabs[0].get_by_role("region", name="All candidates").locator("table")
        listing.wait_for()
        sorting, _ = timed(listing.evaluate, _SORTED, repeats=3)
    yield [f"The page for {len(table.rows):,} candidates, {len(html) / 1e6:.1f} MB", "Time"]
    for name, seconds in (("Writing", writing), ("Opening", opening), ("Sorting", sorting)):
        yield [name, f"{seconds:.2f} s"]
