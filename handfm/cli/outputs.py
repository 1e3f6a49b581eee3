"""Results, written whole or not at all, and never over an input."""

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

from handfm.cli.console import as_text
from handfm.encoding.values import number_or_word, printable
from handfm.io.opening import atomic_write, atomic_write_compressed, file_to_replace, spooled

IMAGES = (".png", ".svg", ".pdf", ".jpg", ".jpeg")


def add_output(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("-o", "--output", metavar="FILE", help="Write here, and not to stdout.")


def check_outputs(outputs: Iterable[str | None], inputs: Iterable[str | None]) -> None:
    """Refuse now, before any long work, a path that could not or must not be written."""
    taken = [path for path in inputs if path is not None]
    for path in outputs:
        if path is None or path == "-" or (target := file_to_replace(path)) is None:
            continue
        if not os.access(folder := os.path.dirname(target), os.W_OK | os.X_OK):
            raise ValueError(f"Can't write {path}: the folder {folder} is read-only.")
        if any(other and is_same_file(path, other) for other in taken):
            raise ValueError(
                f"Can't write {path}: this command also reads it, or writes something else to it. "
                "Choose another name."
            )
        taken.append(path)


def is_same_file(one: str, other: str) -> bool:
    if other == "-":  # the shell may have opened a file for stdin
        with suppress(OSError, ValueError, AttributeError):
            return os.path.samestat(os.stat(one), os.fstat(sys.stdin.fileno()))
        return False
    if os.path.exists(one) and os.path.exists(other):
        return os.path.samefile(one, other)
    return os.path.realpath(one) == os.path.realpath(other)


def file_name(text: str) -> str:
    """The type of an output that can't be stdout."""
    if text == "-":
        raise argparse.ArgumentTypeError("this is written to a file, so give a name and not -")
    return text


def result(path: str | None) -> AbstractContextManager[BinaryIO]:
    """Open a binary file for a result. Without a path, the result goes to stdout."""
    if path is None or path == "-":
        return spooled(sys.stdout.buffer)
    return atomic_write_compressed(path)


def write_lines(path: str | None, lines: Iterable[str]) -> None:
    with result(path) as file:
        for line in lines:
            file.write(f"{line}\n".encode(errors="backslashreplace"))


def write_metrics(path: str | None, metrics: Mapping[str, float]) -> None:
    """Write a line for each metric, with a tab between its name and its value."""
    lines = (f"{name}\t{x:{'d' if isinstance(x, int) else '.7g'}}" for name, x in metrics.items())
    write_lines(path, lines)


def prepare_plot(path: str | None, flag: str, other_endings: tuple[str, ...] = ()) -> None:
    """Load matplotlib if `path` is an image, so that no long work is lost for lack of it."""
    if path is None or path.lower().endswith(other_endings):
        return
    if not path.lower().endswith(IMAGES):
        endings = ", ".join(other_endings + IMAGES)
        raise ValueError(f"{flag} must end in one of {endings}, got {path!r}.")
    if find_spec("matplotlib") is None:
        fix = f"give {flag} a {other_endings[0]} name" if other_endings else f"leave {flag} out"
        raise ValueError(f"A plot needs matplotlib. Install it, or {fix}.")
    import_module("matplotlib").use("agg")  # there may be no screen


def write_plot(path: str, axes: Any) -> None:
    with atomic_write(path) as file:
        axes.figure.savefig(file, format=path.rpartition(".")[2].lower(), dpi=150)
    import_module("matplotlib.pyplot").close(axes.figure)


def csv_line(cells: Iterable[Any]) -> str:
    """Text stays text: neither a terminal nor a spreadsheet finds anything to obey."""
    line, texts = io.StringIO(), [printable(str(cell)) for cell in cells]
    for place, text in enumerate(texts):
        if text.lstrip().startswith(("=", "+", "-", "@")) and number_or_word(text) is None:
            texts[place] = f"'{text}"
    csv.writer(line, lineterminator="").writerow(texts)
    return line.getvalue()


def say(args: argparse.Namespace, message: str) -> None:
    """Progress, which goes to stderr."""
    if not args.quiet:
        print(as_text(message), file=sys.stderr)
