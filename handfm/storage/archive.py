"""One `.npz` file of arrays and a JSON header, with no pickle in it. See docs/format.md."""

import copy
import json
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from typing import IO, Any

import numpy as np

from handfm.data.limits import TooLargeError, require_memory
from handfm.data.rows import Array
from handfm.reference.batch import Arrays

FORMAT, VERSION = "handfm", 3
Header = dict[str, Any]


class UnusableError(ValueError):
    """An undamaged file that can't be used as asked."""


class Archive:
    """The header and the arrays of a file, each checked as it is read."""

    def __init__(self, archive: zipfile.ZipFile, name: Any) -> None:
        self._archive, self.name, self._prefix = archive, name, ""
        self.aliases: dict[str, str] = {}  # a migration may let one array serve as another
        self.supplied: Arrays = {}  # or supply one that an earlier version did not have
        self.header: Header = json.loads(self.read("header").tobytes()) if "header" in self else {}
        if not isinstance(self.header, dict) or self.header.get("format") != FORMAT:
            raise UnusableError(f"{name} is not a handfm model. Give a file that save() wrote.")
        if self.header["version"] > VERSION:
            raise UnusableError(
                f"{name} has format version {self.header['version']}, which is newer than the "
                f"{VERSION} that this release reads. Upgrade handfm."
            )

    def within(self, prefix: str) -> "Archive":
        """Return a view of the arrays whose names have this prefix."""
        view = copy.copy(self)
        view._prefix = prefix
        return view

    def __contains__(self, name: str) -> bool:
        return f"{self._prefix}{name}.npy" in self._archive.NameToInfo

    def shape(self, name: str) -> tuple[int, ...]:
        """Return an array's shape, without reading its numbers."""
        with self._open(name) as member:
            np.lib.format.read_magic(member)
            return np.lib.format.read_array_header_1_0(member)[0]

    def read(self, name: str, shape: tuple[int, ...] | None = None, dtype: Any = None) -> Array:
        if (array := self.supplied.get(name)) is None:
            with self._open(name) as member:
                array = np.lib.format.read_array(member, allow_pickle=False)
                member.read(1)  # reaching the end is what makes zip test the checksum
        array = array.astype(array.dtype.newbyteorder("="), copy=False)
        if shape is not None and array.shape != shape:
            raise ValueError(f"{name} has shape {array.shape} where {shape} is needed")
        if dtype is not None and array.dtype != dtype:
            raise ValueError(f"{name} holds {array.dtype} where {np.dtype(dtype)} is needed")
        if not _is_finite(array):
            raise ValueError(f"{name} holds NaN or infinity")
        return array

    def like(self, name: str, theta: Array) -> Array:
        return self.read(name, theta.shape, theta.dtype)

    def _open(self, name: str) -> IO[bytes]:
        if (name := self.aliases.get(name, name)) not in self:
            raise KeyError(name)
        return self._archive.open(f"{self._prefix}{name}.npy")


def write(file: IO[bytes], header: Header, arrays: Arrays) -> None:
    """Write an archive, and refuse any array that `opened` would refuse."""
    for name, array in arrays.items():
        if not _is_finite(array):
            raise ValueError(f"The model's {name} holds NaN or infinity. Correct it, or fit again.")
    header = {"format": FORMAT, "version": VERSION} | header
    text = json.dumps(header, default=lambda value: value.tolist())
    with zipfile.ZipFile(file, "w", compresslevel=1) as archive:
        for name, array in ({"header": np.frombuffer(text.encode(), np.uint8)} | arrays).items():
            # Trained numbers can't be compressed, and trying is slow. Untrained ones are all equal.
            sample = array.flat[:: array.size // 1000 + 1]
            is_repetitive = array.size > 1000 and np.mean(sample[1:] == sample[:-1]) > 0.3
            archive.compression = zipfile.ZIP_DEFLATED if is_repetitive else zipfile.ZIP_STORED
            with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                np.lib.format.write_array(member, array, allow_pickle=False)


@contextmanager
def opened(file: IO[bytes], name: Any) -> Iterator[Archive]:
    """Whatever goes wrong while the archive is in use is reported as damage to the file."""
    if file.read(2) != b"PK":
        raise ValueError(f"{name} is not a handfm model. Give a file that save() wrote.")
    try:
        with zipfile.ZipFile(file) as archive:
            size = sum(member.file_size for member in archive.infolist())
            require_memory(size, f"Loading {name}", "Use a machine with more memory.")
            yield Archive(archive, name)
    except (UnusableError, TooLargeError):
        raise
    except Exception as error:  # whatever a damaged archive makes zip, NumPy or JSON raise
        cause = f"{error} is missing" if isinstance(error, KeyError) else error
        raise ValueError(
            f"{name} is truncated or damaged ({cause}). Copy or save the model again."
        ) from error


def require(holds: bool, what: str) -> None:
    if not holds:
        raise ValueError(f"{what} disagrees with the rest of the file")


def _is_finite(array: Array) -> bool:
    # NaN spreads to both extremes, and finding those takes no array as large as this one.
    is_float = array.dtype.kind == "f"
    return not is_float or bool(np.isfinite([array.min(initial=0), array.max(initial=0)]).all())
