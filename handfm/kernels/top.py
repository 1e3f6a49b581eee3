"""Top-n selection from each row of scores, with a heap in place of a full sort."""

from collections.abc import Sequence

import numpy as np

from handfm.data.log import Offsets
from handfm.data.rows import Array
from handfm.kernels.jit import compiled, inlined, reordered
from handfm.kernels.primitives import prefetch
from handfm.kernels.subnormals import FlushToZero

USERS, ITEMS = 128, 4096  # the shape of one tile of scores, which should fit in the cache
CHUNK_SIZE = 32  # this many scores are compared with a list's worst in one vectorised loop


def top(
    queries: Array, vectors: Array, places: Array, offsets: Sequence[Offsets], n: int
) -> tuple[Array, Array]:
    """Return the same result as `reference.ranking.top`."""
    best, best_score = np.full((len(queries), n), -1), np.full((len(queries), n), -np.inf, "f")
    scratch = np.empty(min(len(queries), USERS) * ITEMS, np.float32)
    with FlushToZero():
        for start in range(0, len(queries) if n else 0, USERS):
            users = slice(start, start + USERS)
            for first in range(0, len(places), ITEMS):
                q, items = queries[users], places[first : first + ITEMS]
                score = scratch[: len(q) * len(items)].reshape(len(q), len(items))
                if len(places) == len(vectors):
                    np.matmul(q, vectors[first : first + ITEMS].T, out=score)
                elif len(q) == 1:  # copying the chosen vectors would cost more than the products
                    score_in_place(q[0], vectors, items, score[0])
                else:
                    np.matmul(q, vectors[items].T, out=score)
                for own in offsets:
                    add_offsets(score, items, *own.of(users))
                keep_best(score, items, best[users], best_score[users])
    sort_heaps(best, best_score)
    return best, best_score


@compiled
def score_in_place(query: Array, vectors: Array, items: Array, score: Array) -> None:
    for c in range(len(items)):
        for factor in range(0, len(query), 16):  # a cache line at a time
            prefetch(vectors, (items[min(c + 8, len(items) - 1)], factor))
        score[c] = dot(query, vectors, items[c])


@reordered
def dot(query: Array, vectors: Array, item: int) -> np.float32:
    result = np.float32(0)
    for factor in range(len(query)):
        result += query[factor] * vectors[np.uint64(item), factor]
    return result


@compiled
def add_offsets(
    score: Array, items: Array, start: Array, end: Array, item: Array, value: Array
) -> None:
    """Add each user's offsets to the scores of those items that this tile has."""
    first, last = items[0], items[-1]
    has_gaps = last - first >= len(items)
    for user in range(len(score)):
        for i in range(start[user], end[user]):
            if first <= item[i] <= last:
                c = np.searchsorted(items, item[i]) if has_gaps else item[i] - first
                if items[c] == item[i]:
                    score[user, c] += value[i]


@compiled
def keep_best(score: Array, places: Array, best: Array, best_score: Array) -> None:
    """Update each user's min-heap of best items with the items at these places."""
    n, width = best.shape[1], score.shape[1]
    for user in range(len(score)):
        row, items, scores = score[user], best[user], best_score[user]
        for start in range(0, width, CHUNK_SIZE):
            worst, any_better = scores[0], np.int32(start + CHUNK_SIZE > width)
            if not any_better:
                for c in range(CHUNK_SIZE):
                    any_better |= np.int32(row[np.uint64(start + c)] > worst)
            if any_better:
                for c in range(start, min(start + CHUNK_SIZE, width)):
                    if row[np.uint64(c)] > scores[0]:
                        replace_worst(items, scores, n, places[c], row[c])


@compiled
def sort_heaps(best: Array, best_score: Array) -> None:
    """Sort each heap in place by heapsort, so that the best item is first."""
    for user in range(len(best)):
        items, scores = best[user], best_score[user]
        for last in range(len(items) - 1, 0, -1):
            item, score = items[last], scores[last]
            items[last], scores[last] = items[0], scores[0]
            replace_worst(items, scores, last, item, score)


@inlined
def replace_worst(items: Array, scores: Array, size: int, item: int, score: float) -> None:
    """Replace the root of the min-heap, which is its worst item, and sift the new item down."""
    node = 0
    while 2 * node + 1 < size:
        child = 2 * node + 1
        if child + 1 < size:
            child += is_worse(items[child + 1], scores[child + 1], items[child], scores[child])
        if not is_worse(items[child], scores[child], item, score):
            break
        items[node], scores[node], node = items[child], scores[child], child
    items[node], scores[node] = item, score


@inlined
def is_worse(item: int, score: float, other: int, other_score: float) -> bool:
    return (score < other_score) | ((score == other_score) & (item > other))
