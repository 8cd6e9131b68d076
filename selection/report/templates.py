"""The Jinja environment, which escapes users' text so that it is never read as HTML."""

import base64

import jinja2

from benchmark.common.console import one_line


def templates() -> jinja2.Environment:
    """Return an environment that finds the page's templates and its style sheet."""
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("selection.report", "page"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        finalize=lambda value: one_line(value) if type(value) is str else value,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
    )
    environment.filters["base64"] = _base64
    return environment


def _base64(content: bytes | str) -> str:
    encoded = content.encode("utf-8", "backslashreplace") if isinstance(content, str) else content
    return base64.b64encode(encoded).decode()
