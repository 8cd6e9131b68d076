"""The formats: each is one function from summaries to text."""

from collections.abc import Callable, Sequence

from selection.report.formats import csv, html, json, latex, markdown, text
from selection.report.summary import Summary

FORMATS: dict[str, Callable[[Sequence[Summary]], str]] = {
    "text": text.write,
    "md": markdown.write,
    "tex": latex.write,
    "csv": csv.write,
    "json": json.write,
    "html": html.write,
}
FORMAT_BY_SUFFIX = {"": "text", ".txt": "text", **{f".{name}": name for name in FORMATS}}
