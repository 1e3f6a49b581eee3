"""The best n of each row of scores, without sorting the rest."""

import numpy as np

from handfm.data.log import Log
from handfm.data.rows import Array
from handfm.kernels.jit import compiled, inlined
from handfm.kernels.subnormals import Flushed

USERS, ITEMS = 256, 2048  # the scores of one matrix product, which should stay in the cache
GLANCE = 32  # scores that are compared with a list's worst all at once


def top(queries: Array, vectors: Array, seen: Log, n: int) -> tuple[Array, Array]:
    """As `reference.ranking.top`."""
    best, best_score = np.full((len(queries), n), -1), np.full((len(queries), n), -np.inf, "f")
    scratch = np.empty(USERS * ITEMS, np.float32)
    for start in range(0, len(queries) if n else 0, USERS):
        users, indptr = slice(start, start + USERS), seen.indptr[start : start + USERS + 1]
        for first in range(0, len(vectors), ITEMS):
            q, v = queries[users], vectors[first : first + ITEMS]
            score = scratch[: len(q) * len(v)].reshape(len(q), len(v))
            with Flushed():
                np.matmul(q, v.T, out=score)
                keep_best(score, first, indptr, seen.item, best[users], best_score[users])
    sort_heaps(best, best_score)
    return best, best_score


@compiled
def keep_best(
    score: Array, first: int, indptr: Array, seen: Array, best: Array, best_score: Array
) -> None:
    """Offer items first, first + 1, ... to each user's list: a heap with its worst on top."""
    n, width = best.shape[1], score.shape[1]
    for user in range(len(score)):
        row, items, scores = score[user], best[user], best_score[user]
        for item in seen[indptr[user] : indptr[user + 1]]:
            if first <= item < first + width:
                row[item - first] = -np.inf
        for start in range(0, width, GLANCE):
            worst, n_better = scores[0], np.int32(start + GLANCE > width)
            if not n_better:
                for c in range(GLANCE):
                    n_better |= np.int32(row[np.uint64(start + c)] > worst)
            if n_better:
                for c in range(start, min(start + GLANCE, width)):
                    if row[np.uint64(c)] > scores[0]:
                        replace_worst(items, scores, n, first + c, row[c])


@compiled
def sort_heaps(best: Array, best_score: Array) -> None:
    """Move each heap's worst to its end, until the best is first."""
    for user in range(len(best)):
        items, scores = best[user], best_score[user]
        for last in range(len(items) - 1, 0, -1):
            item, score = items[last], scores[last]
            items[last], scores[last] = items[0], scores[0]
            replace_worst(items, scores, last, item, score)


@inlined
def replace_worst(items: Array, scores: Array, size: int, item: int, score: float) -> None:
    """Put an item on top of the heap, and let it sink below all that are worse."""
    place = 0
    while 2 * place + 1 < size:
        child = 2 * place + 1
        if child + 1 < size:
            child += is_worse(items[child + 1], scores[child + 1], items[child], scores[child])
        if not is_worse(items[child], scores[child], item, score):
            break
        items[place], scores[place], place = items[child], scores[child], child
    items[place], scores[place] = item, score


@inlined
def is_worse(item: int, score: float, other: int, other_score: float) -> bool:
    return (score < other_score) | ((score == other_score) & (item > other))
