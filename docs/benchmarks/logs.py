"""The logs of the recommending benchmark, each split into training rows and test rows."""

from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

import handfm

GENRES = [f"genre{n}" for n in range(19)]


class Split(NamedTuple):
    """Logs have the columns user, item and perhaps time. `among` limits the catalogue."""

    train: pd.DataFrame
    test: pd.DataFrame
    items: pd.DataFrame | None = None
    among: Any = None


def known_only(train: pd.DataFrame, test: pd.DataFrame, items: Any = None) -> Split:
    is_known = test.user.isin(train.user) & test.item.isin(train.item)
    return Split(
        train, test[is_known], None if items is None else items[items.item.isin(train.item)]
    )


def last_fifth(log: pd.DataFrame, items: Any = None) -> Split:
    log = log.sort_values(["user", "time"], kind="stable")
    users = log.groupby("user").item
    is_late = users.cumcount(ascending=False) < users.transform("size") // 5
    return known_only(log[~is_late], log[is_late], items)


def last_item(log: pd.DataFrame) -> Split:
    is_last = log.groupby("user").cumcount(ascending=False) == 0
    return known_only(log[~is_last], log[is_last])


def five_stars(log: pd.DataFrame) -> Split:
    """Each user's last fifth is the test set, and only its five-star ratings are relevant."""
    split = last_fifth(log)
    return split._replace(test=split.test[split.test.weight == 5])


def every_fifth(log: pd.DataFrame) -> Split:
    is_test = np.arange(len(log)) % 5 == 4
    return known_only(log[~is_test], log[is_test])


def from_time(log: pd.DataFrame, time: Any, items: Any = None) -> Split:
    return known_only(log[log.time < time], log[log.time >= time], items)


def new_items(log: pd.DataFrame, items: pd.DataFrame, remainder: int = 0) -> Split:
    """Every tenth item is in the test set, and only those are ranked."""
    new = items.item[items.item % 10 == remainder]
    train, test = log[~log.item.isin(new)], log[log.item.isin(new)]
    return Split(train, test[test.user.isin(train.user)], items, new.to_numpy())


def ratings(folder: Path) -> pd.DataFrame:
    return pd.read_csv(folder / "u.data", sep="\t", names=["user", "item", "weight", "time"])


def movielens_100k(folder: Path) -> tuple[pd.DataFrame, pd.DataFrame]:
    """The log, and each film's genres and year."""
    names = ["item", "title", "released", "video", "url", *GENRES]
    films = pd.read_csv(folder / "u.item", sep="|", names=names, encoding="latin-1")
    genres = ["|".join(np.array(GENRES)[row > 0]) for row in films[GENRES].to_numpy()]
    year = "in " + films.released.fillna("none").str[-4:]
    items = pd.DataFrame({"item": films.item, "genres": genres, "year": year})
    return ratings(folder).drop(columns="weight"), items


def movielens_1m(folder: Path) -> pd.DataFrame:
    import rdata

    return rdata.read_rda(folder / "ratings.rda")["ratings"][["user", "item"]].astype(int)


def groceries() -> tuple[pd.DataFrame, pd.DataFrame]:
    names = {"household": "user", "product": "item"}
    log, products = (
        pd.DataFrame(t).rename(columns=names) for t in handfm.datasets.load_groceries()
    )
    return log, products


def purchases(folder: Path) -> tuple[pd.DataFrame, pd.DataFrame]:
    """The Complete Journey with every purchase kept, for the products of `groceries`."""
    products, rows = groceries()[1], pd.read_parquet(folder / "transactions.parquet")
    name_of = products.item.set_axis(products.item.str.split("#").str[-1].astype(int))
    item = rows.product_id.map(name_of)
    log = pd.DataFrame(
        {"user": rows.household_id, "item": item, "time": rows.transaction_timestamp}
    )
    return log[(rows.quantity > 0) & item.notna()], products


def amazon(path: Path) -> pd.DataFrame:
    """Each line has a user, and then their items in order."""
    lines = (map(int, line.split()) for line in path.read_text().splitlines())
    rows = [(user, item, time) for user, *items in lines for time, item in enumerate(items)]
    return pd.DataFrame(rows, columns=["user", "item", "time"])


def shop(seed: int = 0, n_users: int = 600, n_items: int = 2000) -> pd.DataFrame:
    """Made up: two years, tastes, seasons, baskets of about a hundred items, and no features."""
    rng = np.random.default_rng(seed)
    aisle, peak = rng.integers(60, size=n_items), rng.uniform(0, 365, n_items)
    appeal, seasonal = rng.normal(size=n_items), 2.5 * (rng.random(n_items) < 0.4)
    style, baskets = rng.normal(size=(n_items, 6)), []
    for user in range(n_users):
        taste = appeal + rng.normal(size=60)[aisle] + style @ rng.normal(0, 0.3, 6)
        for day in rng.integers(730, size=1 + rng.poisson(1.5)):
            season = seasonal * (np.cos(2 * np.pi * (day - peak) / 365) - 0.5)
            errand = rng.normal(0, 0.7, 60)[aisle]
            wanted = taste + season + errand + rng.gumbel(size=n_items)
            items = np.argsort(-wanted)[: rng.integers(50, 150)]
            baskets.append(pd.DataFrame({"user": user, "item": items, "time": day}))
    return pd.concat(baskets).sort_values("time", kind="stable").drop_duplicates(["user", "item"])
