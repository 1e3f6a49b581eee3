"""Opening plain or compressed files for reading, and writing files atomically."""

import gzip
import io
import os
import re
import shutil
import tempfile
import weakref
import zlib
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from importlib import import_module
from pathlib import Path
from typing import IO, Any, BinaryIO, TextIO, cast

from handfm.data.messages import option

FilePath = str | os.PathLike[str]
Source = FilePath | IO[Any]
MAX_LINE = 5_000_000  # characters
_SPOOL_BYTES = 2**23  # longer output for a stream waits on disk
_NOT_DATA = re.compile(r"[._][^=]*")  # such as _SUCCESS and checksums, beside Spark's parts
# For each extension: the module that compresses such a file, and the file's first bytes.
COMPRESSIONS = {
    ".gz": ("gzip", rb"\x1f\x8b"),
    ".bz2": ("bz2", rb"BZh[1-9](1AY&SY|\x17rE8P)"),
    ".xz": ("lzma", rb"\xfd7zXZ\x00"),
}


def line_too_long(path: FilePath, line: int) -> ValueError:
    return ValueError(
        f"{path}, line {line}: the line is over the limit of {MAX_LINE:,} characters. Check that "
        "this is a text file with one row on each line."
    )


class Copy:
    """A temporary copy of the rest of an open file, which can be read any number of times.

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
    """Return a path as it is, or a `Copy` of an open file."""
    if isinstance(source, (str, os.PathLike)) or not hasattr(source, "read"):
        return cast(FilePath, source)
    name = getattr(source, "name", None)
    return Copy(source, name if name and isinstance(name, str) else "The file", encoding)


def rereadable(path: FilePath) -> FilePath:
    """Return a path as it is, or a `Copy` of a pipe."""
    if not is_pipe(path):
        return path
    with open(path, "rb") as pipe:
        return Copy(pipe, str(path))


def parts_of(path: FilePath) -> list[FilePath]:
    """Return the parts in a folder, with part-2 before part-10. A file is its own only part."""
    if not os.path.isdir(path):
        return [path]
    parts: list[FilePath] = [
        file
        for file in Path(path).rglob("*")
        if file.is_file() and file.stat().st_size
        if not any(map(_NOT_DATA.fullmatch, file.relative_to(path).parts))
    ]
    if not parts:
        raise ValueError(f"{path} is a folder with no data in it. Give a file, or its parts.")
    return sorted(parts, key=lambda part: re.sub(r"\d+", lambda n: n[0].zfill(20), str(part)))


def is_pipe(path: FilePath) -> bool:
    """Whether the path is a pipe or a device, which can be neither read twice nor replaced."""
    return os.path.exists(path) and not (os.path.isfile(path) or os.path.isdir(path))


def starts_with(path: FilePath, signature: bytes) -> bool:
    """Whether a file begins with these bytes. A pipe is left unread."""
    if not os.path.isfile(path):
        return False
    with open(path, "rb") as file:
        return file.read(len(signature)) == signature


@contextmanager
def open_bytes(path: FilePath) -> Iterator[BinaryIO]:
    """Read a file, and decompress it if its content is compressed, whatever its name."""
    with open(os.fspath(path), "rb") as file:
        start = file.peek(10)
        name = next((name for name, magic in COMPRESSIONS.values() if re.match(magic, start)), None)
        if name is None:
            yield file
            return
        module = import_module(name)  # only now, as Python can be built without bz2 and lzma
        try:
            with module.open(file) as decompressed:
                yield decompressed
        except (EOFError, OSError, getattr(module, "LZMAError", zlib.error)) as error:
            raise ValueError(
                f"{path}: the {name} file is truncated or damaged ({error}). Get a new copy."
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
            where = "" if is_pipe(path) else f", line {undecodable_line(path, encoding)}"
            raise ValueError(
                f"{path}{where}: this is not {encoding} text "
                f"({getattr(error, 'reason', error)}). Save it as UTF-8 text, or name its "
                f"encoding, as in {option('encoding', 'cp1252')} or {option('encoding', 'utf-16')}."
            ) from None


def undecodable_line(path: FilePath, encoding: str) -> int | None:
    """Return the number of the first line that is not text in this encoding, if there is one."""
    with open_bytes(path) as file, suppress(UnicodeError):
        text = io.TextIOWrapper(file, encoding, "replace")
        lines = enumerate(iter(lambda: text.readline(MAX_LINE + 1), ""), 1)
        return next((n for n, line in lines if "\0" in line or "\ufffd" in line), None)
    return 1  # UTF-16 without a byte-order mark fails at once


def file_to_replace(path: str) -> str | None:
    """Return the file that writing to `path` would replace or create, or None for a stream."""
    # /dev/stdout names an open stream even when the shell has pointed it at a regular file.
    if is_pipe(path) or re.match("/dev/(stdout|stderr|fd/)", os.path.abspath(path)):
        return None
    if os.path.isdir(path) or not os.path.basename(path):
        raise IsADirectoryError(f"Can't write {path!r}: that names a folder. Give a file's name.")
    target = os.path.realpath(path)  # write through a link, rather than over it
    if not os.path.isdir(folder := os.path.dirname(target)):
        raise FileNotFoundError(f"Can't write {path}: there is no folder {folder}. Create it.")
    return target


@contextmanager
def spooled(stream: BinaryIO) -> Iterator[BinaryIO]:
    """Collect output, and pass it to the stream only when it is complete."""
    with tempfile.SpooledTemporaryFile(_SPOOL_BYTES) as spool:
        yield cast(BinaryIO, spool)
        spool.seek(0)
        shutil.copyfileobj(spool, stream)
        stream.flush()


@contextmanager
def atomic_write(path: FilePath) -> Iterator[BinaryIO]:
    """Write a binary file completely or not at all. An older file survives any failure."""
    if (target := file_to_replace(path := os.fspath(path))) is None:
        with open(path, "ab") as stream, spooled(stream) as spool:
            yield spool
        return
    temporary = os.path.join(os.path.dirname(target), f".handfm-{os.urandom(8).hex()}.tmp")
    try:
        with open(temporary, "xb") as file:
            with suppress(OSError):  # the target may be new, or have no permissions
                shutil.copymode(target, temporary)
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
def atomic_write_compressed(path: FilePath) -> Iterator[BinaryIO]:
    """Write as `atomic_write` does, and compress if the name ends in .gz, .bz2 or .xz."""
    extension = os.path.splitext(path)[1].lower()
    with atomic_write(path) as file:
        if extension == ".gz":
            # With no name or time in the header, equal data gives equal bytes.
            with gzip.GzipFile("", "wb", compresslevel=4, fileobj=file, mtime=0) as compressed:
                yield cast(BinaryIO, compressed)
        elif extension in COMPRESSIONS:
            with import_module(COMPRESSIONS[extension][0]).open(file, "wb") as compressed:
                yield compressed
        else:
            yield file
