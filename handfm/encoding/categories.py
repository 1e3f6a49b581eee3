"""The kinds of column whose cells are categories."""

import hashlib
import math
from collections import Counter
from collections.abc import Iterable, Iterator
from itertools import chain
from typing import Any

import numpy as np

from handfm.data.rows import Array, spans
from handfm.encoding import lists, values
from handfm.encoding.cells import Cells
from handfm.encoding.column import Column, Entries

_WEEKDAYS = ("Mon", "Tue", "Wed", "Thu", "Fri", "Sat", "Sun")  # strftime's follow the locale


class _OneCategory(Column):
    """A cell is one category, which `_feature` numbers."""

    as_written = True  # whether codes such as "007" and "7" can be told apart

    def _feature(self, category: str | None) -> int:
        raise NotImplementedError

    def _normalized(self, category: str | None) -> str | None:
        if category is None or category.isascii() or self.is_literal:
            return category
        return values.with_plain_spaces(category)

    def _categories(self, cells: Cells) -> tuple[list[str | None], Array]:
        """Return a list of categories, which may have repeats, and each row's place in it."""
        categories = cells.categories(self.among, self.as_written)
        return list(map(self._normalized, categories)), cells.codes

    def encode(self, cells: Cells) -> Entries:
        categories, codes = self._categories(cells)
        return Entries(np.fromiter(map(self._feature, categories), np.int32)[codes])

    def encode_one(self, value: Any) -> list[tuple[int, float]]:
        return [(self._feature(self._category(value)), 1.0)]

    def _category(self, value: Any) -> str | None:
        return self._normalized(values.category(value, self.among, self.as_written))


class Categorical(_OneCategory):
    """A feature for each category, and `<other>` for the rare and the unseen."""

    kind = "categorical"

    def __init__(self, name: str, separator: str) -> None:
        super().__init__(name, separator)
        self.features: dict[str, int] = {}
        self.rare: dict[str, int] = {}  # the counts of categories that have no feature yet
        self.only_numbers = False
        self.n_counted = 0  # the cells or tags so far that were not missing

    @property
    def other(self) -> int:
        """The number of the feature `<other>`."""
        return self.start + 1

    def _categories(self, cells: Cells) -> tuple[list[str | None], Array]:
        if self.only_numbers:
            cells.read(self.encode_one)  # refuses a word among the numbers, and names its row
        return super()._categories(cells)

    def read(self, cells: Cells) -> dict[str, int]:
        """Return how many cells hold each category."""
        categories, codes = self._categories(cells)
        counts: dict[str, int] = {}
        for category, n in zip(categories, np.bincount(codes).tolist(), strict=False):
            if n and category is not None:
                counts[category] = counts.get(category, 0) + n
        return counts

    def count(self, reading: dict[str, int]) -> None:
        self.n_counted += sum(reading.values())
        for category, count in reading.items():
            if category not in self.features:
                self.rare[category] = self.rare.get(category, 0) + count

    def knows(self, category: str) -> bool:
        return category in self.features or category in self.rare

    def merge_spellings(self, reading: dict[str, int]) -> dict[str, int]:
        """Give each new code its standard spelling, unless the code is written in several ways."""
        lone = values.lone_spellings(reading)
        return {c if self.knows(c) else lone.get(c, c): count for c, count in reading.items()}

    def finish_fit(self, n_bins: int, hash_size: int) -> None:
        counted, self.rare = self.rare, {}
        self.rare = self.merge_spellings(counted)

    def __copy__(self) -> "Categorical":
        twin = object.__new__(type(self))
        vars(twin).update(vars(self), features=self.features.copy(), rare=self.rare.copy())
        return twin

    def uncount(self, reading: dict[str, int], rare_before: dict[str, int]) -> None:
        """Undo `count` and `grow`. `rare_before` has the earlier counts, and 0 for new ones."""
        self.n_counted -= sum(reading.values())
        for category, count in rare_before.items():
            self.features.pop(category, None)
            self.rare[category] = count
            if not count:
                del self.rare[category]

    def grow(self, candidates: Iterable[str], next_feature: int, min_count: int) -> int:
        """Number the candidates that are no longer rare, and return the next free number."""
        ready = sorted(category for category in candidates if self.rare[category] >= min_count)
        ready.sort(key=lambda category: len(category) if category.isdigit() else math.inf)  # 9, 10
        for feature, category in enumerate(ready, next_feature):
            self.features[category] = feature
            del self.rare[category]
        return next_feature + len(ready)

    def names(self) -> Iterator[tuple[int, str]]:
        yield from super().names()
        yield self.other, f"{self.field_name}=<other>"
        for category, feature in self.features.items():
            yield feature, f"{self.field_name}={category}"

    def _feature(self, category: str | None) -> int:
        if category is None:
            return self.start
        if (feature := self.features.get(category)) is not None:
            return feature
        if self.only_numbers and values.is_plain_word(category):
            raise ValueError(values.not_a_number(category))
        standard = category if category in self.rare else values.category(category, self.among)
        return self.features.get(standard or "", self.other)


class TimePart(Categorical):
    """One of a timestamp's fields. A cell that is not a time is a category in each of them."""

    kind, as_written = "timestamp", False
    PARTS = ("hour", "weekday", "day")

    def __init__(self, name: str, separator: str, part: str = "hour") -> None:
        super().__init__(name, separator)
        self.part = part

    @property
    def field_name(self) -> str:
        return f"{self.name}.{self.part}"

    def _normalized(self, category: str | None) -> str | None:
        moment = values.moment(category)
        if moment is None:
            return category
        if self.part == "hour":
            return str(moment.hour)
        return _WEEKDAYS[moment.weekday()] if self.part == "weekday" else str(moment.date())

    def _categories(self, cells: Cells) -> tuple[list[str | None], Array]:
        hours, codes = cells.whole_hours(self.among)  # far fewer than the times
        return list(map(self._normalized, hours)), codes


class Tags(Categorical):
    """Several categories in a cell. Their values sum to 1, so a long list does not dominate."""

    kind = "tags"

    def _tags(self, value: Any) -> set[str]:
        """Return the distinct categories in a cell. A cell with none is missing."""
        items = lists.items(value, self.separator, self.is_literal)
        return {tag for tag in map(self._category, items) if tag is not None}

    def read(self, cells: Cells) -> dict[str, int]:
        counts: Counter[str] = Counter()
        for tags, n in zip(cells.read(self._tags), cells.counts().tolist(), strict=True):
            counts.update(dict.fromkeys(sorted(tags) if n else (), n))
        return counts

    def encode(self, cells: Cells) -> Entries:
        encoded = cells.read(self.encode_one)
        pairs = np.array(list(chain.from_iterable(encoded)), np.float64).reshape(-1, 2)
        sizes = np.fromiter(map(len, encoded), np.int64)
        lengths = sizes[cells.codes]
        chosen = spans((np.cumsum(sizes) - sizes)[cells.codes], lengths)
        return Entries(pairs[chosen, 0].astype(np.int32), pairs[chosen, 1], lengths)

    def encode_one(self, value: Any) -> list[tuple[int, float]]:
        tags = self._tags(value)
        if not tags:
            return [(self.start, 1.0)]
        counts = Counter(map(self._feature, tags))  # several may be <other>
        return [(feature, counts[feature] / len(tags)) for feature in sorted(counts)]


class Hashed(_OneCategory):
    """Categories that share a fixed number of features, with no vocabulary to keep."""

    kind, as_written = "hashed", False
    MAX_SIZE = 2**24
    size: int

    def read(self, cells: Cells) -> Any:
        return self._categories(cells)

    def finish_fit(self, n_bins: int, hash_size: int) -> None:
        self.size = hash_size

    def width(self) -> int:
        return 1 + self.size

    def names(self) -> Iterator[tuple[int, str]]:
        yield from super().names()
        for bucket in range(self.size):
            yield self.start + 1 + bucket, f"{self.name}=#{bucket}"

    def _feature(self, category: str | None) -> int:
        if category is None:
            return self.start
        # Python's own hash of a text differs from one process to the next.
        digest = hashlib.blake2b(category.encode(errors="surrogatepass"), digest_size=8).digest()
        return self.start + 1 + int.from_bytes(digest, "little") % self.size
