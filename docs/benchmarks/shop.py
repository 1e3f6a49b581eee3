"""A shop's work: repeat purchases, weights, visitors and daily updates. Prints a Markdown table.

    python docs/benchmarks/shop.py FOLDER

FOLDER holds MovieLens 100K's u.data, and the Complete Journey's transactions.parquet.
It needs pandas and PyArrow.
"""

import argparse
import os
import statistics
import tempfile
from collections.abc import Iterator
from pathlib import Path

import measuring

os.environ.update(measuring.ENVIRONMENT)  # BLAS reads these as it loads

import logs
import pandas as pd
from recommending import (
    DECAYS,
    SEEDS,
    Matrices,
    ease,
    ndcg,
    ndcg_of,
    over_seeds,
    recommender,
    tuned,
)

import handfm

CUT, DAY = pd.Timestamp("2017-11-01"), pd.Timedelta(days=1)


def repeats(folder: Path) -> Iterator[list[str]]:
    log, products = logs.purchases(folder)
    split = logs.from_time(log, CUT, products)
    models = (recommender(split, seed, repeats=True) for seed in SEEDS)
    ours = [ndcg_of(model.fit(split.train, items=split.items), split) for model in models]
    pairs = split.train.groupby(["user", "item"]).time.agg(["size", "max"]).reset_index()
    own = pairs.sort_values(["size", "max"], ascending=False).groupby("user").item.agg(list)
    yield [
        "Repeat purchases",
        over_seeds(ours),
        "Each user's own counts",
        f"{ndcg(split, own):.3f}",
    ]


def weights(folder: Path) -> Iterator[list[str]]:
    test = logs.five_stars(logs.ratings(folder))
    timed = logs.five_stars(test.train), test
    untimed = [split._replace(train=split.train.drop(columns="time")) for split in timed]
    for name, (valid, split), decays in (("", timed, DECAYS), (", no times", untimed, (1,))):
        ours = [ndcg_of(recommender(split, seed).fit(split.train), split) for seed in SEEDS]
        grid = [(l2, decays) for l2 in (700, 2500, 8000, 25000)]
        theirs = tuned(ease, grid, Matrices(valid), Matrices(split))
        yield [f"Ratings as weights{name}", over_seeds(ours), "EASE on the same weights", theirs]


def visitors(folder: Path) -> Iterator[list[str]]:
    log, _ = logs.groceries()
    is_visitor, is_later = log.user % 10 == 0, log.time >= CUT
    train, test = log[~is_visitor & ~is_later], log[is_visitor & is_later]
    split = logs.Split(train, test[test.item.isin(train.item)])
    # This list depends on the log alone, so neither the seed nor the epochs matter.
    ours = recommender(split, max_epochs=1).fit(train).recommend(history=[])["item"]
    theirs = train.item[train.time >= CUT - 14 * DAY].value_counts().index[:10]
    ours, theirs = (f"{ndcg(split, dict.fromkeys(test.user, top)):.3f}" for top in (ours, theirs))
    yield ["Visitors", ours, "The last 14 days' most popular", theirs]


def update(path: Path, day: pd.DataFrame, products: pd.DataFrame) -> None:
    model = handfm.load(path)
    is_new = products.item.isin(day.item) & ~products.item.isin(model.items_)
    model.partial_fit(day, items=products[is_new]).save(path)


def updates(folder: Path) -> Iterator[list[str]]:
    log, products = logs.groceries()
    first, split = (logs.from_time(log, time, products) for time in (CUT, CUT + 7 * DAY))
    days = [log[(log.time - CUT) // DAY == day] for day in range(7)]
    updated, fitted, daily, whole = [], [], [], []
    with tempfile.TemporaryDirectory() as scratch:
        path = Path(scratch, "shop.npz")
        for seed in SEEDS:
            recommender(first, seed).fit(first.train, items=first.items).save(path)
            daily += [measuring.timed(update, path, day, products) for day in days]
            updated.append(ndcg_of(handfm.load(path), split))
            new = recommender(split, seed)
            whole.append(measuring.timed(new.fit, split.train, items=split.items))
            fitted.append(ndcg_of(new, split))
    yield ["Seven daily updates", over_seeds(updated), "A new fit", over_seeds(fitted)]
    times = (f"{statistics.median(t):.2f} s ({min(t):.2f}–{max(t):.2f})" for t in (daily, whole))
    yield ["One day: load, update and save", next(times), "A new fit", next(times)]


def main() -> None:
    works = {work.__name__: work for work in (repeats, weights, visitors, updates)}
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("folder", type=Path)
    parser.add_argument("--only", nargs="+", choices=works, default=works)
    args = parser.parse_args()
    rows = (row for name in args.only for row in works[name](args.folder))
    measuring.print_table(["NDCG@10", "handfm", "Baseline", "Its figure"], rows)


if __name__ == "__main__":
    main()
