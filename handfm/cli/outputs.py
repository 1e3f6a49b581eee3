"""Results, written whole or not at all, and never over an input."""

import argparse
import csv
import io
import os
import shutil
import sys
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from typing import IO, Any

from handfm.cli.console import as_text
from handfm.encoding.values import number_or_word, printable
from handfm.io.opening import atomic_write_packed

_SPOOL_BYTES = 2**23  # a longer result waits on disk


def add_output(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("-o", "--output", metavar="FILE", help="Write here, and not to stdout.")


def check_outputs(outputs: Iterable[str | None], inputs: Iterable[str | None]) -> None:
    """Refuse now, before any long work, a path that could not or must not be written."""
    taken = [path for path in inputs if path is not None]
    for path in outputs:
        if path is None or path == "-" or _is_stream(path):
            continue
        folder = os.path.dirname(os.path.realpath(path))
        if os.path.isdir(path) or not os.path.basename(path):
            raise ValueError(f"Can't write {path!r}: that names a folder. Give a file's name.")
        if not os.path.isdir(folder):
            raise ValueError(f"Can't write {path}: there is no folder {folder}. Create it.")
        if not os.access(folder, os.W_OK | os.X_OK):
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


@contextmanager
def result(path: str | None) -> Iterator[Any]:
    """A binary file for a result. A stream gets nothing until the result is complete."""
    if path is not None and path != "-" and not _is_stream(path):
        with atomic_write_packed(path) as file:
            yield file
        return
    with tempfile.SpooledTemporaryFile(_SPOOL_BYTES) as spool:
        yield spool
        spool.seek(0)
        if path is None or path == "-":
            _copy(spool, sys.stdout.buffer)
        else:
            with open(path, "ab") as stream:
                _copy(spool, stream)


def write_lines(path: str | None, lines: Iterable[str]) -> None:
    with result(path) as file:
        for line in lines:
            file.write(f"{line}\n".encode(errors="backslashreplace"))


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


def _copy(source: IO[bytes], stream: IO[bytes]) -> None:
    shutil.copyfileobj(source, stream)
    stream.flush()


def _is_stream(path: str) -> bool:
    is_special = os.path.exists(path) and not (os.path.isfile(path) or os.path.isdir(path))
    return is_special or os.path.abspath(path).startswith(("/dev/stdout", "/dev/fd/"))
