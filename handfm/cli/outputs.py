"""Writing results completely or not at all, and never over an input."""

import argparse
import csv
import io
import os
import sys
from collections.abc import Iterable, Mapping
from contextlib import AbstractContextManager, suppress
from importlib import import_module
from importlib.util import find_spec
from typing import Any, BinaryIO

from handfm.cli.console import escaped
from handfm.encoding.values import number_or_word, printable
from handfm.io import opening

IMAGES = (".png", ".svg", ".pdf", ".jpg", ".jpeg")


def add_output(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("-o", "--output", metavar="FILE", help="Write here, and not to stdout.")


def check_outputs(outputs: Iterable[str | None], inputs: Iterable[str | None]) -> None:
    """Before any long work, refuse a path that can't be written or that is already in use."""
    in_use = [str(part) for path in inputs if path is not None for part in opening.parts_of(path)]
    for path in outputs:
        if path is None or path == "-" or (target := opening.file_to_replace(path)) is None:
            continue
        if not os.access(folder := os.path.dirname(target), os.W_OK | os.X_OK):
            raise ValueError(f"Can't write {path}: the folder {folder} is read-only.")
        if any(other and is_same_file(path, other) for other in in_use):
            raise ValueError(
                f"Can't write {path}: this command also reads it, or writes something else to it. "
                "Choose another name."
            )
        in_use.append(path)


def is_same_file(one: str, other: str) -> bool:
    if other == "-":  # the shell may have opened a file for stdin
        with suppress(OSError, ValueError, AttributeError):
            return os.path.samestat(os.stat(one), os.fstat(sys.stdin.fileno()))
        return False
    if os.path.exists(one) and os.path.exists(other):
        return os.path.samefile(one, other)
    return os.path.realpath(one) == os.path.realpath(other)


def _file_name(text: str) -> str:
    """Check the argument of a flag whose output can't go to stdout."""
    if text == "-":
        raise argparse.ArgumentTypeError("this is written to a file, so give a name and not -")
    return text


FILE: Any = {"type": _file_name, "metavar": "FILE"}  # the keywords of such a flag


def result(path: str | None) -> AbstractContextManager[BinaryIO]:
    """Open a binary file for a result. Without a path, the result goes to stdout."""
    if path is None or path == "-":
        return opening.spooled(sys.stdout.buffer)
    return opening.atomic_write_compressed(path)


def write_lines(path: str | None, lines: Iterable[str]) -> None:
    with result(path) as file:
        for line in lines:
            file.write(f"{line}\n".encode(errors="backslashreplace"))


def write_metrics(path: str | None, metrics: Mapping[str, float]) -> None:
    """Write a line for each metric, with a tab between its name and its value."""
    lines = (f"{name}\t{x:{'d' if isinstance(x, int) else '.7g'}}" for name, x in metrics.items())
    write_lines(path, lines)


def prepare_plot(path: str | None, flag: str, other_extensions: tuple[str, ...] = ()) -> None:
    """Load matplotlib if `path` is an image, so that no long work is lost for lack of it."""
    if path is None or path.lower().endswith(other_extensions):
        return
    if not path.lower().endswith(IMAGES):
        extensions = ", ".join(other_extensions + IMAGES)
        raise ValueError(f"{flag} must end in one of {extensions}, got {path!r}.")
    if find_spec("matplotlib") is None:
        raise ValueError(f"The plot for {flag} needs matplotlib: pip install matplotlib.")
    import_module("matplotlib").use("agg")  # there may be no screen


def write_plot(path: str, axes: Any) -> None:
    with opening.atomic_write(path) as file:
        axes.figure.savefig(file, format=path.rpartition(".")[2].lower(), dpi=150)
    import_module("matplotlib.pyplot").close(axes.figure)


def spreadsheet_text(cell: Any) -> str:
    """Escape control characters, and put ' before what a spreadsheet would run as a formula."""
    text = printable(str(cell))
    is_formula = text.lstrip().startswith(("=", "+", "-", "@")) and number_or_word(text) is None
    return "'" * is_formula + text


def csv_line(cells: Iterable[Any]) -> str:
    """Format a line of CSV that is safe to open in a spreadsheet."""
    line, texts = io.StringIO(), map(spreadsheet_text, cells)
    csv.writer(line, lineterminator="").writerow(texts)
    return line.getvalue()


def progress(args: argparse.Namespace, message: str) -> None:
    """Report progress on stderr, unless --quiet was given."""
    if not args.quiet:
        print(escaped(message), file=sys.stderr)
