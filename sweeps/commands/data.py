"""`shiftbed data`: check a data set and print its summary.

A *contact sheet* is one picture with example images of the domains and classes. A *leak* is a copy
of a sample, or a member of its group, on the other side of a split.
"""

import argparse
import json
from dataclasses import replace

from benchmark.common.console import check_may_overwrite, warn, write_stdout
from benchmark.common.errors import UserError
from benchmark.common.files import atomic_write, inherit_privacy, user_path
from benchmark.common.machine import default_cache_dir
from benchmark.data.cards import all_cards

_SHEET_FORMATS = {".png": "PNG", ".jpg": "JPEG", ".jpeg": "JPEG"}
# A sheet has this in its metadata, so that only our own files are overwritten.
_SIGNATURE = "A contact sheet by shiftbed"


def parse(parser: argparse.ArgumentParser, words: list[str]) -> argparse.Namespace:
    """Parse `words`, the command line after `shiftbed data`."""
    parser.description = (
        "Check a data set: print its counts by domain and class, small cells, "
        "unreadable files, and leaks. A public set is downloaded if need be."
    )
    names = ", ".join(all_cards()).replace("%", "%%")
    add = parser.add_argument
    add("dataset", metavar="DATASET", help=f"a folder, a file, or: {names}")
    add("--data-dir", default="data", metavar="DIR", help="where public sets are (default: data)")
    add("--json", action="store_true", help="print one JSON object")
    add(
        "--sheet", type=user_path, metavar="FILE", help="also draw a contact sheet, as .png or .jpg"
    )
    add(
        "settings",
        nargs="*",
        metavar="KEY=VALUE",
        help="a sweep's columns.*, encoding and pixel_range",
    )
    return parser.parse_intermixed_args(words)


def run(arguments: argparse.Namespace) -> None:
    from PIL.PngImagePlugin import PngInfo

    from benchmark.data.opening import DataRequest, open_dataset
    from benchmark.data.summary import as_text, contact_sheet, summarise

    sheet_path = arguments.sheet
    if sheet_path and sheet_path.suffix.lower() not in _SHEET_FORMATS:
        raise UserError(f"A contact sheet is a picture. End its name in .png or .jpg: {sheet_path}")
    if sheet_path:
        check_may_overwrite(sheet_path, _SIGNATURE.encode())
    data_dir = user_path(arguments.data_dir).absolute()
    cache_dir = default_cache_dir().absolute()
    # True skips unreadable files, which the summary then lists.
    request = DataRequest(arguments.dataset, data_dir, cache_dir, True)
    if arguments.settings:
        from sweeps.composing import compose_config

        # Any preset for images would do, since only the settings of the data are read.
        config = compose_config([*arguments.settings, "preset=probe"])
        request = replace(request, columns=config.columns, pixel_range=tuple(config.pixel_range))
    dataset = open_dataset(request)
    if sheet_path and dataset.values is not None:
        raise UserError(f"{dataset.name} is a table, and has no images to draw. Leave out --sheet.")
    summary = summarise(dataset)
    for warning in summary["warnings"]:
        warn(warning)
    if sheet_path:
        # If the data set is private, only its owner can read the sheet.
        with inherit_privacy(user_path(arguments.dataset)), atomic_write(sheet_path) as temporary:
            png_metadata = PngInfo()
            png_metadata.add_text("Comment", _SIGNATURE)
            format = _SHEET_FORMATS[sheet_path.suffix.lower()]
            contact_sheet(dataset).save(temporary, format, pnginfo=png_metadata, comment=_SIGNATURE)
    text = json.dumps(summary, indent=1) if arguments.json else as_text(summary, dataset.noun)
    write_stdout(text + "\n")
