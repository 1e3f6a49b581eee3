"""Running `handfm` inside the test process, and a small table to run it on."""

import csv
import functools
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pytest

from handfm import cli, read_chunks

cli._parser = functools.cache(cli._parser)  # building it would take most of a small command's time
SHARED = Path(__file__).parents[2] / "shared" / "data"
needs_shared = pytest.mark.skipif(not SHARED.is_dir(), reason="the sample files are not here")
QUICK = "-q --seed 0 --epochs 3"


class Result(NamedTuple):
    status: int
    out: str
    err: str

    def numbers(self):
        return np.array(self.out.split(), float)

    def figures(self):
        return {name: float(value) for name, value in map(str.split, self.out.splitlines())}


class Shell:
    def __init__(self, capsys):
        self.capsys = capsys

    def run(self, line, *more):
        try:
            status = cli.main([*line.split(), *map(str, more)])
        except SystemExit as stop:
            status = stop.code
        return Result(status, *self.capsys.readouterr())

    def __call__(self, line, *more):
        result = self.run(line, *more)
        assert result.status == 0, result.err
        return result

    def refusal(self, line, *more):
        """The message of a command that must fail in one line, and change no file."""
        before = snapshot()
        status, out, err = self.run(line, *more)
        assert status in (1, 2) and out == "" and snapshot() == before
        (message,) = (text for text in err.splitlines() if "handfm: warning" not in text)
        assert message.startswith("handfm: error: ")
        return message


def snapshot():
    return {path: path.read_bytes() for path in Path().iterdir() if path.is_file()}


def sales(n_rows=300, seed=0):
    """Columns of words, ids and amounts, with both kinds of target and a weight."""
    rng = np.random.default_rng(seed)
    city, user = rng.choice(["Oslo", "Łódź", "Lima"], n_rows), rng.integers(1, 7, n_rows)
    price = rng.uniform(10, 90, n_rows).round(2)
    spend = 2.0 * (city == "Oslo") + (user < 3) * (city == "Lima") + rng.normal(0, 0.5, n_rows)
    table = {"city": city, "user": user, "price": price}
    return table, np.where(spend > 1, "yes", "no"), spend.round(3), rng.integers(0, 4, n_rows)


def write_csv(name, columns, **dialect):
    with open(name, "w", encoding="utf-8", newline="") as file:
        writer = csv.writer(file, **dialect)
        writer.writerow(columns)
        writer.writerows(zip(*columns.values(), strict=True))


def read_table(path, **options):
    ((table, _),) = read_chunks(path, 2**62, format="table", **options)
    return table


def shell_in(folder, monkeypatch, capsys):
    """A shell in a folder that holds sales.csv, whose target is `bought`."""
    monkeypatch.chdir(folder)
    table, bought, _, _ = sales()
    write_csv("sales.csv", table | {"bought": bought})
    return Shell(capsys)
