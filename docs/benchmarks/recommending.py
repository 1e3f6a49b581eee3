"""FMRecommender beside EASE, implicit and LightFM. Each command prints a Markdown table.

    python docs/benchmarks/recommending.py accuracy FOLDER [--only NAME ...]
    python docs/benchmarks/recommending.py speed FOLDER

FOLDER holds MovieLens 100K's u.data and u.item, MovieLens 1M as ratings.rda, and Amazon's
Beauty.txt and Sports_and_Outdoors.txt. It needs pandas, rdata, implicit and lightfm-next.
"""

import argparse
import os
import statistics
import sys
import time
import warnings
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import measuring

os.environ.update(measuring.ENVIRONMENT)  # BLAS reads these as it loads

import logs
import numpy as np
import pandas as pd
from logs import Split
from scipy import linalg, sparse

import handfm

SEEDS = (0, 1, 2)
LIGHTFM_EPOCHS = 30
DECAYS = (1, 0.97, 0.85, 0.5)


class Matrices:
    """A split as the peers take it."""

    def __init__(self, split: Split) -> None:
        self.split, self.users = split, pd.Index(split.train.user.unique())
        self.items = pd.Index(
            split.train.item.unique() if split.items is None else split.items.item
        )
        self.X = self.matrix(split.train, split.train.get("weight", 1))

    def matrix(self, log: pd.DataFrame, values: Any) -> Any:
        where = self.users.get_indexer(log.user), self.items.get_indexer(log.item)
        x = np.broadcast_to(values, len(log)).astype(np.float32)
        return sparse.csr_matrix((x, where), (len(self.users), len(self.items)))

    def features(self) -> Any:
        """Each item's id, and the features that handfm gets."""
        rows = handfm.Encoder(min_count=2).fit_transform(self.split.items.drop(columns="item"))
        return sparse.hstack([sparse.identity(len(self.items)), rows.tocsr()], "csr", np.float32)

    def ndcg(self, scores: np.ndarray) -> float:
        """Of a peer's (users, items) scores."""
        scores[self.X.nonzero()] = -np.inf
        if self.split.among is not None:
            scores[:, ~self.items.isin(self.split.among)] = -np.inf
        best = np.argpartition(-scores, 10)[:, :10]
        best = np.take_along_axis(best, np.argsort(-np.take_along_axis(scores, best, 1)), 1)
        return ndcg(self.split, dict(zip(self.users, self.items.to_numpy()[best], strict=True)))


def ndcg(split: Split, lists: Any) -> float:
    """Every tool's lists are judged here."""
    relevant = split.test.groupby("user").item.agg(set)
    return handfm.metrics.ndcg_at(relevant.tolist(), [lists[user] for user in relevant.index])


def ease(data: Matrices, l2: float, decays: tuple[float, ...]) -> Iterator[tuple[Any, float]]:
    """Steck (2019). A decay below 1 also weighs a user's later items more."""
    P = linalg.inv((data.X.T @ data.X).toarray() + l2 * np.eye(len(data.items), dtype=np.float32))
    B, log = P / -np.diag(P), data.split.train
    for decay in decays:
        ago = log.groupby("user").time.rank(ascending=False) - 1 if decay < 1 else 0
        yield (
            (l2, (decay,)),
            data.ndcg(data.matrix(log, log.get("weight", 1) * decay ** np.minimum(ago, 200)) @ B),
        )


def fit_als(data: Matrices, factors: int, l2: float) -> Any:
    from implicit.als import AlternatingLeastSquares

    model = AlternatingLeastSquares(factors, l2, num_threads=1, random_state=0)
    model.fit(data.X, show_progress=False)
    return model


def als(data: Matrices, *settings: Any) -> Iterator[tuple[Any, float]]:
    model = fit_als(data, *settings)
    yield settings, data.ndcg(model.user_factors @ model.item_factors.T)


def lightfm_epochs(data: Matrices, factors: int, has_features: bool) -> Iterator[tuple[float, Any]]:
    """After each epoch of WARP: the seconds so far, and a function that gives the NDCG."""
    from lightfm import LightFM

    model, X, seconds = LightFM(factors, loss="warp", random_state=0), data.X.tocoo(), 0.0
    features = data.features() if has_features else None

    def score() -> float:
        b, v = model.get_item_representations(features)
        return data.ndcg(model.user_embeddings @ v.T + b)

    while True:
        seconds += measuring.timed(model.fit_partial, X, item_features=features)
        yield seconds, score


def lightfm(data: Matrices, factors: int, has_features: bool, epochs: tuple[int, ...]) -> Any:
    run = lightfm_epochs(data, factors, has_features)
    for epoch, (_, score) in zip(range(1, max(epochs) + 1), run, strict=False):
        if epoch in epochs:
            yield (factors, has_features, (epoch,)), score()


def tuned(peer: Callable[..., Any], grid: list[Any], valid: Matrices, test: Matrices) -> str:
    """The test score of the settings that did best on the validation rows."""
    results = [result for settings in grid for result in peer(valid, *settings)]
    ((_, score),) = peer(test, *max(results, key=lambda result: result[1])[0])
    return f"{score:.3f}"


def recommender(split: Split, seed: int = 0, **settings: Any) -> handfm.FMRecommender:
    columns = {name: name for name in ("time", "weight") if name in split.train}
    return handfm.FMRecommender(random_state=seed, **columns, **settings)


def ndcg_of(model: handfm.FMRecommender, split: Split) -> float:
    top = pd.DataFrame(model.recommend(among=split.among))
    return ndcg(split, top.groupby("user").item.agg(list))


def over_seeds(scores: list[float]) -> str:
    return f"{statistics.mean(scores):.3f} ({min(scores):.3f}–{max(scores):.3f})"


def protocols(folder: Path) -> dict[str, Callable[[], tuple[Split, Split]]]:
    """Each gives a test split, and a like split of its training rows, for tuning the peers."""

    def films(with_time: bool) -> tuple[Split, Split]:
        test = logs.last_fifth(logs.movielens_100k(folder)[0])
        both = test, logs.last_fifth(test.train)
        return (
            both if with_time else tuple(s._replace(train=s.train[["user", "item"]]) for s in both)
        )

    def new_films() -> tuple[Split, Split]:
        log, items = logs.movielens_100k(folder)
        test = logs.new_items(log[["user", "item"]], items)
        return test, logs.new_items(test.train, items[~items.item.isin(test.among)], 1)

    def by_time(log: Any, items: Any, test_from: Any, valid_from: Any) -> tuple[Split, Split]:
        test = logs.from_time(log, test_from, items)
        return test, logs.from_time(test.train, valid_from, items)

    def million() -> tuple[Split, Split]:
        return (test := logs.every_fifth(logs.movielens_1m(folder))), logs.every_fifth(test.train)

    def amazon(name: str) -> tuple[Split, Split]:
        return (test := logs.last_item(logs.amazon(folder / name))), logs.last_item(test.train)

    return {
        "MovieLens 100K": partial(films, True),
        "MovieLens 100K, no times": partial(films, False),
        "New films": new_films,
        "Groceries": lambda: by_time(*logs.groceries(), "2017-11-01", "2017-09-01"),
        "Synthetic shop": lambda: by_time(logs.shop(seed=1), None, 670, 610),
        "MovieLens 1M, no times": million,
        "Amazon Beauty": partial(amazon, "Beauty.txt"),
        "Amazon Sports": partial(amazon, "Sports_and_Outdoors.txt"),
    }


def accuracy(folder: Path, only: list[str] | None) -> Iterator[list[str]]:
    for name, make in protocols(folder).items():
        if only and name not in only:
            continue
        split, valid_split = make()
        models = [recommender(split, seed).fit(split.train, items=split.items) for seed in SEEDS]
        ours = [ndcg_of(model, split) for model in models]
        chosen = [(model.best_epoch_, model.time_weights_) for model in models]
        print(name, ours, chosen, file=sys.stderr, flush=True)
        row = [name, over_seeds(ours)]
        data = Matrices(valid_split), Matrices(split)
        if split.among is not None:  # only LightFM can score a cold-start item
            grid = [(factors, True, (3, 10, 30)) for factors in (10, 64)]
            row += ["", "", tuned(lightfm, grid, *data)]
        else:
            decays = DECAYS if "time" in split.train else (1,)
            row.append(tuned(ease, [(l2, decays) for l2 in (200, 700, 2500)], *data))
            row.append(tuned(als, [(16, 10), (64, 30)], *data))
            grid = [(10, False, (3, 10, 20)), (64, split.items is not None, (3, 10))]
            row.append(tuned(lightfm, grid, *data))
        counts = np.tile(np.asarray(data[1].X.sum(axis=0)), (len(data[1].users), 1))
        yield [*row, f"{data[1].ndcg(counts):.3f}" if split.among is None else ""]


def compare(split: Split) -> tuple[float, float, float, float]:
    """LightFM's best NDCG, its time and ours to get there, and its time for 64 factors in all."""
    data, curve = Matrices(split), []
    for factors in (10, 64):
        epochs = zip(range(LIGHTFM_EPOCHS), lightfm_epochs(data, factors, False), strict=False)
        curve += [(score(), seconds) for _, (seconds, score) in epochs]
    best, theirs = max(curve)
    ours, scoring, start = np.inf, 0.0, time.perf_counter()

    def has_arrived(model: handfm.FMRecommender, _: Any) -> bool:
        nonlocal ours, scoring
        now = time.perf_counter()
        if ndcg_of(model, split) >= best:
            ours = now - start - scoring
        scoring += time.perf_counter() - now
        return ours < np.inf

    recommender(split, early_stopping=False).fit(split.train, callbacks=[has_arrived])
    return best, theirs, ours, curve[-1][1]


def at_scale(n_rows: int) -> None:
    """A million items with a long tail, and 50 rows a user. One epoch of search, one of refit."""
    rng = np.random.default_rng(0)
    item = (10**6 * rng.random(n_rows) ** 3).astype(np.int32)
    item[::10] = np.arange(n_rows // 10)  # so that ten million rows have every item
    user, when = (rng.integers(n, size=n_rows, dtype=np.int32) for n in (n_rows // 50, 10**8))
    model = handfm.FMRecommender(time="time", max_epochs=1, random_state=0)
    model.fit(
        {"user": user[:999], "item": item[:999], "time": when[:999]}
    ).recommend()  # loads Numba
    print(measuring.timed(model.fit, {"user": user, "item": item, "time": when}))


def speed(folder: Path) -> Iterator[list[str]]:
    def row(what: str, ours: float, peer: str, theirs: float) -> list[str]:
        return [what, f"{ours:.3g} s", f"{peer}: {theirs:.3g} s", f"{ours / theirs:.2f}"]

    films = protocols(folder)["MovieLens 100K"]()[0]
    recommender(films, max_epochs=1).fit(films.train)  # compiles
    # These come before the large logs, since a child starts with its parent's peak memory.
    command = [sys.executable, Path(__file__).resolve(), "scale"]
    small, large = (measuring.run([*command, n_rows], Path()) for n_rows in (10**6, 10**7))
    yield row("Ten million rows, a million items", large.answer(), "a million rows", small.answer())
    yield ["Peak memory of that process", f"{large.megabytes / 1000:.2f} GB", "", ""]

    groceries = protocols(folder)["Groceries"]()[0]
    for name, split in (("MovieLens 100K", films), ("Groceries", groceries)):
        best, theirs, ours, whole = compare(split)
        yield row(f"{name}: to reach LightFM's best NDCG@10, {best:.3f}", ours, "LightFM", theirs)
    model, data = recommender(groceries), Matrices(groceries)
    ours = measuring.timed(model.fit, groceries.train, items=groceries.items)
    peer = f"LightFM, 64 factors, {LIGHTFM_EPOCHS} epochs"
    yield row("Groceries: the whole default fit", ours, peer, whole)

    als, peer = fit_als(data, 64, 10), "implicit, 64 factors"
    ours, theirs = in_turns(
        model.recommend, partial(als.recommend, np.arange(len(data.users)), data.X), 15
    )
    yield row("Groceries: the top ten for every user", ours, peer, theirs)
    # implicit takes the user's row of the matrix, and cutting that out is not timed.
    user = data.users[7]
    ours, theirs = in_turns(
        partial(model.recommend, user), partial(als.recommend, 7, data.X[7]), 2001
    )
    yield row("Groceries: one request for a known user", ours, peer, theirs)

    rng = np.random.default_rng(0)
    log = pd.DataFrame({"user": rng.integers(20_000, size=10**6), "item": np.arange(10**6) // 2})
    split, among = Split(log, log), rng.permutation(500_000)[:200_000]
    model, data = recommender(split, max_epochs=1).fit(log), Matrices(split)
    peers = partial(fit_als(data, 64, 10).recommend, 0, data.X[0], items=among)
    ours, theirs = in_turns(partial(model.recommend, log.user[0], among=among), peers, 15)
    yield row("One request among 200,000 of 500,000 items", ours, peer, theirs)


def in_turns(ours: Callable[[], Any], theirs: Callable[[], Any], n: int) -> Any:
    """The median times of two calls that take turns."""
    return np.median([[measuring.timed(ours), measuring.timed(theirs)] for _ in range(n)], axis=0)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    commands = parser.add_subparsers(dest="command", required=True)
    for name in ("accuracy", "speed"):
        commands.add_parser(name).add_argument("folder", type=Path)
    commands.choices["accuracy"].add_argument("--only", nargs="+", choices=protocols(Path()))
    commands.add_parser("scale").add_argument("rows", type=int)
    args = parser.parse_args()
    warnings.simplefilter("ignore")  # the peers' advice on threads
    if args.command == "accuracy":
        header = ["NDCG@10", "handfm", "EASE", "implicit ALS", "LightFM WARP", "Most popular"]
        measuring.print_table(header, accuracy(args.folder, args.only))
    elif args.command == "speed":
        measuring.print_table(["One thread", "handfm", "Against", "Ratio"], speed(args.folder))
    else:
        at_scale(args.rows)


if __name__ == "__main__":
    main()
