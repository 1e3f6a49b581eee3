"""Top-n selection from each row of scores, with a heap in node of a full sort."""

import numpy as np

from handfm.data.log import Log
from handfm.data.rows import Array
from handfm.kernels.jit import compiled, inlined
from handfm.kernels.subnormals import FlushToZero

USERS, ITEMS = 256, 2048  # the shape of one tile of scores, which should fit in the cache
CHUNK_SIZE = 32  # this many scores are compared with a list's worst in one vectorised loop


def top(queries: Array, vectors: Array, seen: Log, n: int) -> tuple[Array, Array]:
    """Return the same result as `reference.ranking.top`."""
    best, best_score = np.full((len(queries), n), -1), np.full((len(queries), n), -np.inf, "f")
    scratch = np.empty(USERS * ITEMS, np.float32)
    for start in range(0, len(queries) if n else 0, USERS):
        users, indptr = slice(start, start + USERS), seen.indptr[start : start + USERS + 1]
        for first in range(0, len(vectors), ITEMS):
            q, v = queries[users], vectors[first : first + ITEMS]
            score = scratch[: len(q) * len(v)].reshape(len(q), len(v))
            with FlushToZero():
                np.matmul(q, v.T, out=score)
                keep_best(score, first, indptr, seen.item, best[users], best_score[users])
    sort_heaps(best, best_score)
    return best, best_score


@compiled
def keep_best(
    score: Array, first: int, indptr: Array, seen: Array, best: Array, best_score: Array
) -> None:
    """Update each user's min-heap of best items with the items first, first + 1, ..."""
    n, width = best.shape[1], score.shape[1]
    for user in range(len(score)):
        row, items, scores = score[user], best[user], best_score[user]
        for item in seen[indptr[user] : indptr[user + 1]]:
            if first <= item < first + width:
                row[item - first] = -np.inf
        for start in range(0, width, CHUNK_SIZE):
            worst, any_better = scores[0], np.int32(start + CHUNK_SIZE > width)
            if not any_better:
                for c in range(CHUNK_SIZE):
                    any_better |= np.int32(row[np.uint64(start + c)] > worst)
            if any_better:
                for c in range(start, min(start + CHUNK_SIZE, width)):
                    if row[np.uint64(c)] > scores[0]:
                        replace_worst(items, scores, n, first + c, row[c])


@compiled
def sort_heaps(best: Array, best_score: Array) -> None:
    """Sort each heap in node by heapsort, so that the best item is first."""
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
