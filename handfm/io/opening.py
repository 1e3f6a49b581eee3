"""Opening files: plain or compressed to read, and all or nothing to write."""

from __future__ import annotations

import gzip
import io
import os
import re
import shutil
import stat
import tempfile
import weakref
import zlib
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from importlib import import_module
from typing import IO, Any, BinaryIO, TextIO, cast

from handfm.data.messages import option

FilePath = str | os.PathLike[str]
Source = FilePath | IO[Any]
MAX_LINE = 5_000_000  # characters
# For each ending: the module that packs such a file, and how the file starts.
PACKINGS = {
    ".gz": ("gzip", rb"\x1f\x8b"),
    ".bz2": ("bz2", rb"BZh[1-9](1AY&SY|\x17rE8P)"),
    ".xz": ("lzma", rb"\xfd7zXZ\x00"),
}


def line_too_long(path: FilePath, line: int) -> ValueError:
    return ValueError(
        f"{path}, line {line}: the line is past the limit of {MAX_LINE:,} characters. Check that "
        "this is a text file with one row on each line."
    )


class Copy:
    """The rest of an open file, in a temporary one, which can be read as often as needed.

    Messages call it by the name of its source. It is deleted when nothing refers to it.
    """

    def __init__(self, file: IO[Any], name: str, encoding: str = "utf-8") -> None:
        handle, self.path = tempfile.mkstemp(prefix="handfm-")
        self.name = name
        weakref.finalize(self, os.remove, self.path)
        as_text = {"encoding": encoding, "newline": ""} if isinstance(file.read(0), str) else {}
        with open(handle, "w" if as_text else "wb", **cast(Any, as_text)) as copy:
            shutil.copyfileobj(file, copy)

    def __fspath__(self) -> str:
        return self.path

    def __str__(self) -> str:
        return self.name


def as_path(source: Source, encoding: str = "utf-8") -> FilePath:
    """A path as it is, or a `Copy` of an open file."""
    if isinstance(source, (str, os.PathLike)) or not hasattr(source, "read"):
        return cast(FilePath, source)
    name = getattr(source, "name", None)
    return Copy(source, name if name and isinstance(name, str) else "The file", encoding)


@contextmanager
def open_bytes(path: FilePath) -> Iterator[BinaryIO]:
    """Read a file, unpacking it if it is compressed, whatever its name."""
    with open(os.fspath(path), "rb") as file:
        start = file.peek(10)
        name = next((name for name, magic in PACKINGS.values() if re.match(magic, start)), None)
        if name is None:
            yield file
            return
        module = import_module(name)  # only now, as Python can be built without bz2 and lzma
        try:
            with module.open(file) as unpacked:
                yield unpacked
        except (EOFError, OSError, getattr(module, "LZMAError", zlib.error)) as error:
            raise ValueError(
                f"{path}: the {name} file is truncated or damaged ({error}). Copy or pack it again."
            ) from None


@contextmanager
def open_text(path: FilePath, encoding: str) -> Iterator[TextIO]:
    """Read text in which every line ending has become a newline."""
    try:
        "".encode(encoding)
    except LookupError:
        raise ValueError(
            f"{encoding!r} is not a text encoding. Give {option('encoding')} a name such as "
            "utf-8, utf-16 or cp1252."
        ) from None
    with open_bytes(path) as file:
        try:
            yield io.TextIOWrapper(file, encoding)
        except UnicodeError as error:
            raise ValueError(
                f"{path}{_undecodable_line(path, encoding)}: this is not {encoding} text "
                f"({getattr(error, 'reason', error)}). Save it as UTF-8 text, or name its "
                f"encoding, as in {option('encoding', 'cp1252')} or {option('encoding', 'utf-16')}."
            ) from None


def _undecodable_line(path: FilePath, encoding: str) -> str:
    """Text is decoded a block at a time, so finding the line at fault takes a second reading."""
    if os.path.isfile(path):
        with suppress(ValueError), open_bytes(path) as file:
            text, line = io.TextIOWrapper(file, encoding, "replace"), 1
            while block := text.read(2**16):
                before, found, _ = block.partition("\ufffd")
                line += before.count("\n")
                if found:
                    return f", line {line}"
    return ""


@contextmanager
def atomic_write(path: FilePath) -> Iterator[BinaryIO]:
    """Write a binary file that appears whole or not at all. An older one survives any failure."""
    path = os.fspath(path)
    old_mode = os.stat(path).st_mode if os.path.exists(path) else None
    # /dev/stdout names an open stream even when the shell has pointed it at a regular file.
    is_stream = os.path.abspath(path).startswith(("/dev/stdout", "/dev/stderr", "/dev/fd/"))
    if is_stream or (old_mode is not None and not stat.S_ISREG(old_mode)):
        with open(path, "ab") as stream:
            yield stream
        return
    target = os.path.realpath(path)  # write through a link, rather than over it
    folder = os.path.dirname(target)
    if not os.path.isdir(folder):
        raise FileNotFoundError(f"Can't write {path}: there is no folder {folder}. Create it.")
    temporary = os.path.join(folder, f".handfm-{os.urandom(8).hex()}.tmp")
    try:
        with open(temporary, "xb") as file:
            if old_mode is not None:
                with suppress(OSError):  # some file systems have no permissions
                    os.chmod(temporary, stat.S_IMODE(old_mode))
            yield file
            file.flush()
            os.fsync(file.fileno())
        os.replace(temporary, target)
    except BaseException as error:
        with suppress(OSError):
            os.remove(temporary)
        if isinstance(error, OSError) and error.filename == temporary:
            raise OSError(error.errno, error.strerror, path) from None
        raise


@contextmanager
def atomic_write_packed(path: FilePath) -> Iterator[BinaryIO]:
    """`atomic_write`, compressed if the name ends in .gz, .bz2 or .xz."""
    ending = os.path.splitext(path)[1].lower()
    with atomic_write(path) as file:
        if ending == ".gz":
            # With no name or time in the header, equal data gives equal bytes.
            with gzip.GzipFile("", "wb", compresslevel=4, fileobj=file, mtime=0) as packed:
                yield cast(BinaryIO, packed)
        elif ending in PACKINGS:
            with import_module(PACKINGS[ending][0]).open(file, "wb") as packed:
                yield packed
        else:
            yield file
