"""`shiftbed predict`."""

import argparse
import csv
import io
import sys
from pathlib import Path

from benchmark.common.console import FORMULA
from benchmark.common.errors import UserError
from benchmark.common.files import user_path
from benchmark.export import load


def parse(parser: argparse.ArgumentParser, words: list[str]) -> argparse.Namespace:
    parser.description = (
        "Classify images with an exported model, and print a CSV of path, class and probability."
    )
    add = parser.add_argument
    add("model", type=user_path, metavar="MODEL", help="a folder that shiftbed export wrote")
    add("images", type=user_path, metavar="FOLDER", help="searched at any depth; or one image")
    add("--device", default="auto", help="auto (the default), cpu, mps, cuda or cuda:N")
    add(
        "--import-algorithm",
        action="store_true",
        help="allow importing the user's own algorithm that the model names, which runs its code",
    )
    return parser.parse_args(words)


def run(options: argparse.Namespace) -> None:
    from benchmark.data.folders import image_files

    if not options.images.exists():
        raise UserError(f"{options.images} does not exist. Give a folder of images.")
    files = image_files(options.images) if options.images.is_dir() else [options.images]
    if not files:
        raise UserError(f"{options.images} holds no images. Give a folder of images.")
    model = load(options.model, options.device, import_algorithm=options.import_algorithm)
    unreadable: dict[Path, str] = {}
    probabilities = model.probabilities(files, on_unreadable=unreadable.__setitem__)

    text = io.StringIO()
    writer = csv.writer(text, lineterminator="\n")
    writer.writerow(["path", "class", "probability"])
    for file, row in zip(files, probabilities, strict=True):
        label = model.classes[row.argmax()]
        answer = [f"'{label}" if FORMULA.match(label) else label, f"{row.max():.6f}"]
        path = f"./{file}" if FORMULA.match(str(file)) else file
        writer.writerow([path, *(["", ""] if file in unreadable else answer)])
    # UTF-8 under any locale, and a file name's own bytes where they are not.
    sys.stdout.buffer.write(text.getvalue().encode("utf-8", "surrogateescape"))
    sys.stdout.buffer.flush()
    if unreadable:
        lines = "".join(f"  {file}: {unreadable[file]}\n" for file in sorted(unreadable))
        raise UserError(
            f"{len(unreadable)} image file(s) can't be read, and have no class in the output:\n"
            f"{lines}Mend or remove them."
        )
