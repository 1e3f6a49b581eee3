"""The kinds of column whose cells are categories."""

import hashlib
import math
from collections import Counter
from collections.abc import Iterator
from itertools import chain
from typing import Any

import numpy as np

from handfm.data.rows import Array, spans
from handfm.encoding import lists, values
from handfm.encoding.cells import Cells
from handfm.encoding.column import Column, Entries
from handfm.encoding.notation import FEW_VALUES, NEARLY_ALL, WORDS, Notation

WEEKDAYS = ("Mon", "Tue", "Wed", "Thu", "Fri", "Sat", "Sun")  # strftime's follow the locale
TELLING_CELLS = 100  # in fewer, it is no surprise that nothing repeats


def stable_hash(category: str) -> int:
    """Return 64 bits. Python's own hash of a text differs from one process to the next."""
    digest = hashlib.blake2b(category.encode(errors="surrogatepass"), digest_size=8).digest()
    return int.from_bytes(digest, "little")


def _repeats_are_copies(counts: Counter[str]) -> bool:
    """Whether values are unique by nature, and repeat only as a placeholder or in copied rows.

    Ids that recur have a long tail: beside those that came once, some came twice and some more.
    """
    n_values = Counter(min(count, 3) for count in counts.values())  # by how often they came
    has_tail = min(n_values[2], n_values[3]) > 1 + n_values[1] / 100
    return not has_tail and n_values[1] > (counts.total() - max(counts.values(), default=0)) / 3


class _OneCategory(Column):
    """A cell is one category, which `_feature` numbers."""

    as_written = True  # whether codes such as "007" and "7" can be told apart

    def _feature(self, category: str | None) -> int:
        raise NotImplementedError

    def _categories(self, cells: Cells) -> tuple[list[str | None], Array]:
        """Return a list of categories, which may have repeats, and each row's place in it."""
        return cells.categories(self.notation, self.as_written), cells.codes

    def encode(self, cells: Cells) -> Entries:
        categories, codes = self._categories(cells)
        return Entries(np.fromiter(map(self._feature, categories), np.int32)[codes])

    def encode_one(self, value: Any) -> list[tuple[int, float]]:
        return [(self._feature(self._category(value)), 1.0)]

    def _category(self, value: Any) -> str | None:
        return self.notation.category(value, self.as_written)


class Categorical(_OneCategory):
    """A feature for each category, and `<other>` for the rare and the unseen."""

    kind = "categorical"

    def __init__(self, name: str, notation: Notation) -> None:
        super().__init__(name, notation)
        self.features: dict[str, int] = {}
        # The counts of categories with no feature are kept by hash, as their text may be private.
        self.rare: dict[int, int] = {}
        self.n_counted = 0  # the cells or tags so far, without missing ones and mere copies
        self._pending: Counter[str] = Counter()  # counted, and waiting for `grow`

    @property
    def other(self) -> int:
        """The number of the feature `<other>`."""
        return self.start + 1

    def _categories(self, cells: Cells) -> tuple[list[str | None], Array]:
        if self.notation.only_numbers:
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
        self._pending.update(reading)

    def grow(self, next_feature: int, min_count: int | None) -> tuple[int, dict[int, int]]:
        """Number the counted categories that are not rare. A `min_count` of None is "auto".

        Return the next free number, and the earlier counts of rare categories, for `shrink`.
        """
        counts, self._pending = self._pending, Counter()
        self.n_counted += len(counts) if _repeats_are_copies(counts) else counts.total()
        for written, standard in values.lone_spellings(counts).items():
            if written not in self.features and stable_hash(written) not in self.rare:
                counts[standard] = counts.pop(written)
        new = {c: stable_hash(c) for c in counts if c not in self.features}
        if self.notation.is_amount:  # a few are enough, as each serves its neighbours too
            room = max(FEW_VALUES - len(self.features), 0)
            new = {c: new[c] for c in sorted(new, key=lambda c: (-counts[c], new[c]))[:room]}
        earlier = {key: self.rare.get(key, 0) for key in new.values()}
        self.rare |= {key: earlier[key] + counts[c] for c, key in new.items()}
        min_count = min_count or (2 if self.is_mostly_unique() else 1)
        ready = sorted(c for c, key in new.items() if self.rare[key] >= min_count)
        ready.sort(key=lambda category: len(category) if category.isdigit() else math.inf)  # 9, 10
        for feature, category in enumerate(ready, next_feature):
            self.features[category] = feature
            self.rare.pop(new[category], None)
        return next_feature + len(ready), earlier

    def shrink(self, n_features: int, n_counted: int, earlier: dict[int, int]) -> None:
        """Undo `count` and `grow`."""
        self.n_counted = n_counted
        while next(reversed(self.features.values()), 0) >= n_features:
            self.features.popitem()
        for key, count in earlier.items():
            self.rare[key] = count
            if not count:
                del self.rare[key]

    def is_mostly_unique(self) -> bool:
        """Whether a category that came once is unlikely to come again, as an email address is."""
        n_distinct = len(self.features) + len(self.rare)
        return self.n_counted >= TELLING_CELLS and n_distinct >= NEARLY_ALL * self.n_counted

    def __getstate__(self) -> dict[str, Any]:
        """Only an explanation pickles a column, and it has no use for rare categories."""
        return vars(self) | {"rare": {}}

    def __copy__(self) -> "Categorical":
        twin = object.__new__(type(self))
        vars(twin).update(vars(self), features=self.features.copy(), rare=self.rare.copy())
        twin._pending = Counter()
        return twin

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
        if self.notation.only_numbers and values.is_plain_word(category):
            raise ValueError(values.not_a_number(category))
        feature = self.features.get(self.notation.category(category) or "")
        if feature is None and self.notation.is_amount:
            x = values.number(category)
            distances = ((abs(float(c) - x), j) for c, j in self.features.items())
            _, feature = min(distances, default=(0, None))
        return self.other if feature is None or stable_hash(category) in self.rare else feature


class TimePart(Categorical):
    """One of a timestamp's fields. A cell that is not a time is a category in each of them."""

    kind, as_written = "timestamp", False
    PARTS = ("hour", "weekday", "day")

    def __init__(self, name: str, notation: Notation, part: str = "hour") -> None:
        super().__init__(name, notation)
        self.part = part

    @property
    def field_name(self) -> str:
        return f"{self.name}.{self.part}"

    def _category(self, value: Any) -> str | None:
        return self._part_of(super()._category(value))

    def _part_of(self, category: str | None) -> str | None:
        moment = values.moment(category)
        if moment is None:
            return category
        if self.part == "hour":
            return str(moment.hour)
        return WEEKDAYS[moment.weekday()] if self.part == "weekday" else str(moment.date())

    def _categories(self, cells: Cells) -> tuple[list[str | None], Array]:
        hours, codes = cells.whole_hours(self.notation)  # far fewer than the times
        return list(map(self._part_of, hours)), codes


class Tags(Categorical):
    """Several categories in a cell. Their values sum to 1, so a long list does not dominate."""

    kind = "tags"

    def is_mostly_unique(self) -> bool:
        """Any text has words that come only once, such as names and misspellings."""
        return self.notation.separator == WORDS or super().is_mostly_unique()

    def _tags(self, value: Any) -> set[str]:
        """Return the distinct categories in a cell. A cell with none is missing."""
        if self.notation.version > 2 and isinstance(value, str) and values.is_missing(value):
            return set()  # "N/A" is no list, even where "/" separates
        items = lists.items(value, self.notation.separator, self.notation.version == 1)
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
        return self.start + 1 + stable_hash(category) % self.size
