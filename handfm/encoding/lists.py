"""Cells that hold several values: real lists, separated text, and lists that were printed."""

import ast
import re
from collections import Counter
from contextlib import suppress
from typing import Any

import numpy as np

from handfm.data.rows import Array
from handfm.encoding import values
from handfm.encoding.notation import NEARLY_ALL, WORDS

# A quote opens only where an item starts, so that the one in [Children's, Women's] does not.
_QUOTED = re.compile(r"""(?<![^\s,])('(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*")""")
_NUMPY_SCALAR = re.compile(r"\bnp\.\w+\(([^()]*)\)")  # NumPy 2 prints 3 as np.int64(3)
_BRACKET = re.compile(r"[][(){}]")
_WORD = re.compile(r"[^\s,;|]+")
PUNCTUATION = "\"'()[]{}<>.:!?*\u2018\u2019\u201c\u201d\u2026"
MARKS = (
    ";,\u3001\uff0c\n\t/+"  # that may separate items. Two are the commas of Chinese and Japanese
)
MOST_WORDS = 64  # of a text. FFM and AFM pay for every pair of a row's entries


class Pieces:
    """What splitting some distinct texts at a mark would give."""

    def __init__(self, texts: list[str], mark: str) -> None:
        cells = [[p.strip() for p in items(text, mark, True) if p.strip()] for text in texts]
        counts = Counter(piece for cell in cells for piece in cell)
        lone = [piece for piece, count in counts.items() if count == 1]
        self.repeat = len(lone) < 0.4 * counts.total()
        self.are_pairs = sum(len(cell) <= 2 for cell in cells) >= NEARLY_ALL * len(cells)
        # Prose has most of its words in phrases that never come again.
        n_words = sum(len(piece.split()) * count for piece, count in counts.items())
        self.are_prose = sum(n for piece in lone if (n := len(piece.split())) > 2) > n_words / 2
        # An item may stand anywhere in a list, but "Smith" never follows "John".
        several = [cell for cell in cells if len(cell) > 1]
        later = {piece for cell in several for piece in cell[1:]}
        earlier = {piece for cell in several for piece in cell[:-1]}
        n_free = sum(cell[0] in later and cell[-1] in earlier for cell in several)
        self.are_lists = n_free > len(several) / 3


def items(value: Any, separator: str, is_literal: bool = False) -> Any:
    """The values in a cell. Literal text is split, even if it looks like a printed list."""
    if isinstance(value, str) and separator == WORDS:
        words = (word.strip(PUNCTUATION) for word in _WORD.findall(value.casefold()))
        return [] if values.is_missing(value) else list(dict.fromkeys(words))[:MOST_WORDS]
    if isinstance(value, str):
        found = None if is_literal else printed(value)
        return value.split(separator) if found is None else found
    if not isinstance(value, values.COLLECTIONS) or getattr(value, "ndim", 1) == 0:
        return [value]
    if any(isinstance(item, values.COLLECTIONS) for item in value):
        raise ValueError(f"{values.shown(value)} has a list inside a list. It must be flat.")
    return value


def printed(text: str) -> list[str] | None:
    """The items of a flat list as Python, NumPy, JSON or SQL prints it, or None for other text."""
    text = text.strip()
    if text[:1] + text[-1:] not in ("[]", "()", "{}"):
        return None
    pieces = _QUOTED.split(_NUMPY_SCALAR.sub(r"\1", text[1:-1]))  # bare, quoted, bare, ...
    bare = " ".join(pieces[::2])
    if _BRACKET.search(bare) or (text[0] == "{" and ":" in bare):
        return None
    words = bare.split()  # NumPy prints no commas
    has_commas = "," in bare or None in map(values.number_or_word, words)
    found: list[str] = []
    for place, piece in enumerate(pieces):
        if place % 2:
            found.append(_unquoted(piece))
        else:
            words = [word.strip() for word in piece.split("," if has_commas else None)]
            found += ["nan" if word in ("None", "null", "NULL") else word for word in words if word]
    return found


def vector(value: Any, separator: str, size: int | None = None) -> Array:
    """A cell's numbers, with NaN for a missing one. A missing cell has none."""
    if isinstance(value, np.ndarray) and value.ndim == 1 and value.dtype.kind in "biuf":
        numbers = value.astype(np.float64)
    elif isinstance(value, (list, tuple)) and set(map(type, value)) <= {float}:
        numbers = np.array(value, np.float64)
    elif isinstance(value, (set, frozenset)):
        raise ValueError(f"{values.shown(value)} has no order. Give a vector as a list.")
    else:
        numbers = np.array([values.number(item) for item in items(value, separator)], np.float64)
    if not np.isfinite(numbers).all() or not len(numbers):
        if np.isinf(numbers).any():
            raise ValueError(values.infinite(value))
        if np.isnan(numbers).all():
            return numbers[:0]
    if size is not None and len(numbers) != size:
        raise ValueError(
            f"{values.shown(value)} has {len(numbers)} numbers, and the column's vectors have "
            f"{size}. Give them all one length, or make the column's kind 'tags'."
        )
    return numbers


def _unquoted(piece: str) -> str:
    if "\\" in piece:
        with suppress(SyntaxError, ValueError):
            return str(ast.literal_eval(piece))
    return piece[1:-1]
