"""The theory's findings, as text or JSON."""

import json
import textwrap
from collections.abc import Iterable

from benchmark.common.console import one_line
from selection.report.grid import BLANK
from selection.theory.analysis import Findings


def as_text(findings: Iterable[Findings]) -> str:
    blocks = []
    for each in findings:
        blocks.append(one_line(each.title))
        if each.uses_target:
            blocks.append("Analysis: this reads the target, so don't choose a model by it.")
        for part in each.parts.values():
            blocks.append(textwrap.fill(one_line(part.text), 100, break_on_hyphens=False))
            if not part.rows.empty:
                rows = part.rows.map(lambda cell: one_line(cell) if isinstance(cell, str) else cell)
                blocks.append(
                    rows.to_string(index=False, na_rep=BLANK, float_format="{:.4f}".format)
                )
    return "\n\n".join(blocks) + "\n"


def as_json(findings: Iterable[Findings]) -> str:
    content = [
        {
            "title": each.title,
            "uses_target": each.uses_target,
            **{
                key: {"text": part.text, "rows": json.loads(part.rows.to_json(orient="records"))}
                for key, part in each.parts.items()
            },
        }
        for each in findings
    ]
    return json.dumps(content, indent=1) + "\n"
