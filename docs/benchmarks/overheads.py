"""The speed benchmark's second table: all that is not one thread's epoch or batch."""

import re
import shutil
import sys
import tempfile
from collections.abc import Iterator
from importlib.util import find_spec
from pathlib import Path
from statistics import median
from typing import Any

import numpy as np
from contenders import Case, in_python, measure
from measuring import Finished, call, run, spread

Lines = Iterator[tuple[str, str]]
MODELS = ("fm", "ffm", "afm")
EPOCH_LINE = re.compile(r"\d+ +0\.\d+ +(0\.\d+) +[\d.]+\s*$")
TRAIN = [sys.executable, "-m", "handfm", "train", "--no-early-stopping", "-o", "model.npz"]


def _forget_parsing(bench: Any) -> None:
    """The peers keep parsed text on disk, and would not read it again."""
    for path in (*bench.folder.glob("*.bin"), *bench.folder.glob("model*")):
        path.unlink()


def parsing(bench: Any) -> Lines:
    if not shutil.which("ffm-train"):
        return
    name, ratios = bench.data("click_log"), {"libffm": [], "libsvm": []}
    for _ in range(bench.repeats):
        _forget_parsing(bench)
        done = run(["ffm-train", "-t", 1, "-k", 1, f"{name}.train", "model"], bench.folder)
        said = "".join(line for _, line in done.lines)
        theirs = float(re.findall(r"Convert text .*\(([\d.]+) seconds", said)[0])
        for form, path in (("libffm", f"{name}.train"), ("libsvm", f"{name}.libsvm")):
            ratios[form].append(theirs / call("parse", bench.folder, path, f"read_{form}").answer())
    for form, values in ratios.items():
        yield f"Parsing {form} text", f"{spread(values, '.1f', '×')} libffm's conversion"


def _libffm(folder: Path, name: str, epochs: int, validate: bool = False) -> Finished:
    flags = ["--auto-stop", "-p", f"{name}.test"] * validate
    return run(["ffm-train", "-t", epochs, *flags, f"{name}.train", "model"], folder)


def _xlearn(folder: Path, name: str, epochs: int, validate: bool = False) -> Finished:
    return call("xlearn", folder, name, "ffm", 4, epochs, 1, "", validate)


def _ours(folder: Path, name: str, epochs: int, *flags: Any) -> Finished:
    settings = ["--n-factors", 4, "--seed", 0, "--max-epochs", epochs]
    return run([*TRAIN, f"{name}.train", *settings, *flags], folder)


def best_loss(bench: Any) -> Lines:
    """A first run finds each tool's epochs. Then it is timed for so many, with no validation."""
    folder, peers = bench.folder, {}
    if shutil.which("ffm-train"):
        peers["libffm"] = _libffm
    if find_spec("xlearn"):
        peers["xLearn"] = _xlearn
    for name, most in ((bench.data("click_log"), 8), (bench.data("flights"), 50)):
        _ours(folder, name, most, "--valid", f"{name}.test", "--history", "history.csv")
        curve = np.genfromtxt(folder / "history.csv", delimiter=",", names=True)["valid_log_loss"]
        for who, peer in peers.items():
            # Each of its epochs' lines ends with the validation loss and the time.
            said = (line for _, line in peer(folder, name, most, validate=True).lines)
            theirs = [float(found[1]) for line in said if (found := EPOCH_LINE.search(line))]
            best, their_epochs = min(theirs), int(np.argmin(theirs)) + 1
            work = f"{name.split('-')[0].replace('_', ' ').capitalize()}: {who}'s {best:.4f}"
            if curve.min() > best:
                yield f"{work}, by our defaults", f"Not reached: {curve.min():.4f} at best"
                continue
            epochs, pairs = int(np.argmax(curve <= best)) + 1, []
            for _ in range(bench.repeats):
                _forget_parsing(bench)
                us = _ours(folder, name, epochs)
                pairs.append((us, them := peer(folder, name, their_epochs)))
            ratios = spread([them.seconds / us.seconds for us, them in pairs], ".1f", "×")
            memory = f"{us.megabytes:.0f} / {them.megabytes:.0f} MB"
            result = f"{ratios}, in {epochs} / {their_epochs} epochs and {memory}"
            yield f"{work}, by our defaults", result


def threads(bench: Any) -> Lines:
    for model, k, share in (("ffm", 4, 1), ("fm", 16, 1), ("afm", 16, 0.1)):
        job = in_python("ours", epochs=6), bench.folder, bench.data("click_log", share)
        case = Case(model, k, "click_log")
        pairs = [[measure(*job, case, n) for n in (1, 2)] for _ in range(bench.repeats)]
        ratios = [one["seconds"] / two["seconds"] for one, two in pairs]
        change = median(two["loss"] / one["loss"] - 1 for one, two in pairs)
        result = f"{spread(ratios, '.2f', '×')} one thread, log loss {change:+.2%}"
        yield f"`n_jobs=2`, {model.upper()}, k={k}", result


def encoding(bench: Any) -> Lines:
    times = [call("encode", bench.folder, 1_000_000).answer() for _ in range(bench.repeats)]
    ratios = [theirs / ours for ours, theirs in times]
    yield "Encoding 1,000,000 × 10", f"{spread(ratios, '.1f', '×')} `OneHotEncoder`"


def one_row(bench: Any) -> Lines:
    rounds = [
        [call("one_row", bench.folder, model).answer() for model in MODELS]
        for _ in range(bench.repeats)
    ]
    for position, source in enumerate(("a CSR row", "a dict")):
        by_model = ([pair[position] for pair in same] for same in zip(*rounds, strict=True))
        result = " / ".join(spread(times, ".0f") for times in by_model)
        yield f"One prediction from {source}: FM / FFM / AFM", f"{result} µs"


def starting(bench: Any) -> Lines:
    command = [sys.executable, "-c", "import handfm"]
    times = [run(command, bench.folder).seconds for _ in range(5)]
    yield "`import handfm`, with Python's own start-up", spread(times, ".2f", " s")
    firsts = []
    for model in MODELS:
        with tempfile.TemporaryDirectory() as cache:
            job = "first_fit", bench.folder, model
            firsts.append([call(*job, NUMBA_CACHE_DIR=cache).answer() for _ in range(2)])
    for position, state in enumerate(("empty", "warm")):
        result = " / ".join(f"{pair[position]:.1f}" for pair in firsts)
        yield f"First `fit`, {state} cache: FM / FFM / AFM", f"{result} s"


def scaling(bench: Any) -> Lines:
    """Process start is the same at any size, so it is measured on a few rows and taken away."""
    names = [bench.data("ten_fields", share) for share in (0.05, 1, 10)]
    rows = [bench.facts[name]["rows"] for name in names]
    for way, flags in (("In memory", []), ("`--stream`", ["--stream"])):
        command = [*TRAIN, "--model", "ffm", "--n-factors", 4, "--max-epochs", 10, *flags]
        run([*command, f"{names[0]}.train"], bench.folder)
        runs = [run([*command, f"{name}.train"], bench.folder) for name in names]
        seconds, peaks = [done.seconds for done in runs], [done.megabytes for done in runs]
        work = f"{way}, {' / '.join(f'{n:,}' for n in rows)} rows"
        yield f"{work}: time", _growth(rows, seconds, ".1f", "s")
        if flags:
            yield f"{work}: memory", " / ".join(f"{mb:.0f}" for mb in peaks) + " MB"
        else:
            yield f"{work}: memory", _growth(rows, peaks, ".0f", "MB")


def _growth(rows: list[float], costs: list[float], form: str, unit: str) -> str:
    """The costs, and the last over the middle one, once the cost of no rows is taken away."""
    start = costs[0] - rows[0] * (costs[1] - costs[0]) / (rows[1] - rows[0])
    listed = " / ".join(f"{cost:{form}}" for cost in costs)
    return f"{listed} {unit}: {(costs[2] - start) / (costs[1] - start):.1f}× without start-up"


PARTS = (parsing, best_loss, threads, encoding, one_row, starting, scaling)
