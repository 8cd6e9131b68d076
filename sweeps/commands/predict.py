"""`shiftbed predict`."""

import argparse
from pathlib import Path

from benchmark.common.console import write_stdout
from benchmark.common.errors import UserError
from benchmark.common.files import user_path
from benchmark.export import load
from sweeps.commands.options import add_encoding_option


def parse(parser: argparse.ArgumentParser, words: list[str]) -> argparse.Namespace:
    parser.description = (
        "Classify images or a table's rows with an exported model, and print a CSV."
    )
    add = parser.add_argument
    add("model", type=user_path, metavar="MODEL", help="a folder that deploy or export wrote")
    add(
        "images",
        type=user_path,
        metavar="SITE",
        help="a table, or a folder of tables; or a folder of images, a manifest or one image",
    )
    add("--path-column", default="path", metavar="NAME", help="of a manifest (default: path)")
    add_encoding_option(parser)
    add(
        "--pixel-range",
        nargs=2,
        type=float,
        default=(),
        metavar=("BLACK", "WHITE"),
        help="of images of more than 8 bits (default: as in training)",
    )
    add("--probabilities", action="store_true", help="add a column for every class")
    add("--device", default="auto", help="auto (the default), cpu, mps, cuda or cuda:N")
    add(
        "--import-algorithm",
        action="store_true",
        help="allow importing the user's own algorithm that the model names, which runs its code",
    )
    return parser.parse_args(words)


def run(options: argparse.Namespace) -> None:
    from benchmark.data.names import ColumnNames
    from benchmark.export.answers import as_csv

    model = load(
        options.model,
        options.device,
        import_algorithm=options.import_algorithm,
        pixel_range=options.pixel_range,
    )
    names = ColumnNames(path=options.path_column, encoding=options.encoding)
    site = model.samples.read(options.images, names)
    unreadable: dict[Path, str] = {}
    probabilities = model.probabilities(site.items, on_unreadable=unreadable.__setitem__)
    write_stdout(as_csv(site, probabilities, model.classes, options.probabilities))
    if unreadable:
        lines = "".join(f"  {file}: {unreadable[file]}\n" for file in sorted(unreadable))
        raise UserError(
            f"{len(unreadable)} image file(s) can't be read, and have no class in the output:\n"
            f"{lines}Mend or remove them."
        )
