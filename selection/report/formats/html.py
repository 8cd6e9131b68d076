"""One page with figures. It is imported late, as it needs matplotlib."""

from collections.abc import Sequence

from selection.report.options import Options
from selection.report.summary import Summary


def write(summaries: Sequence[Summary]) -> str:
    from selection.report.page import render_page

    settings = summaries[0].settings if summaries else Options()
    return render_page([summary.table for summary in summaries], settings)
