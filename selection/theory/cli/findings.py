"""What a command found, as text or JSON."""

import json
import textwrap
from dataclasses import dataclass, field

import pandas as pd

from selection.figures.plates import Plate
from selection.report.layout import BLANK, one_line


@dataclass(frozen=True, eq=False)
class Part:
    key: str  # in JSON
    text: str
    rows: pd.DataFrame = field(default_factory=pd.DataFrame)


@dataclass
class Findings:
    title: str
    uses_target: bool = False
    parts: list[Part] = field(default_factory=list)
    plates: list[Plate] = field(default_factory=list)


def as_text(findings: list[Findings]) -> str:
    blocks = []
    for each in findings:
        blocks.append(one_line(each.title))
        if each.uses_target:
            blocks.append("Analysis: this reads the target, so don't choose a model by it.")
        for part in each.parts:
            blocks.append(textwrap.fill(one_line(part.text), 100, break_on_hyphens=False))
            if not part.rows.empty:
                rows = part.rows.map(lambda cell: one_line(cell) if isinstance(cell, str) else cell)
                blocks.append(
                    rows.to_string(index=False, na_rep=BLANK, float_format="{:.4f}".format)
                )
    return "\n\n".join(blocks) + "\n"


def as_json(findings: list[Findings]) -> str:
    content = [
        {
            "title": each.title,
            "uses_target": each.uses_target,
            **{
                part.key: {
                    "text": part.text,
                    "rows": json.loads(part.rows.to_json(orient="records")),
                }
                for part in each.parts
            },
        }
        for each in findings
    ]
    return json.dumps(content, indent=1) + "\n"
