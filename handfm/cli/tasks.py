"""Whether a file's target is classified or regressed."""

from collections.abc import Iterator

import numpy as np

from handfm.data.messages import warn
from handfm.encoding.targets import MANY, LabelCounts
from handfm.io.data_file import Chunk, DataFile

TASKS = ("binary", "regression")


def choose(asked: str | None, labels: LabelCounts) -> str:
    """Return the task that was asked for. Otherwise more than two numbers mean a regression."""
    numbers = labels.numbers or []
    if asked is None and 2 < len(numbers) <= MANY and all(y.is_integer() for y in numbers):
        warn(
            f"The target takes {len(numbers)} whole values, and is read as an amount. Give --task "
            "regression to confirm that; as classes, there must be two."
        )
    return asked or ("regression" if len(numbers) > 2 else "binary")


def chunks(file: DataFile, chunk_rows: int | None) -> Iterator[Chunk]:
    """Read a file in chunks, or whole. Whole numbers are integers, which classes should be."""
    for chunk in [file.read()] if chunk_rows is None else file.chunks(chunk_rows):
        y = chunk.y
        if y is not None and y.dtype.kind == "f" and np.all((y == np.floor(y)) & (abs(y) < 2**53)):
            chunk = chunk._replace(y=y.astype(np.int64))
        yield chunk
