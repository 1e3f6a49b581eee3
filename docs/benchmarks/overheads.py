"""The speed benchmark's second table: all that is not one thread's epoch or batch."""

import re
import shutil
import sys
import tempfile
from collections.abc import Iterator
from importlib.util import find_spec
from statistics import median
from typing import Any

from contenders import Case, in_python, measure
from measuring import call, run, spread

Lines = Iterator[tuple[str, str, str]]
MODELS = ("fm", "ffm", "afm")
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
        yield f"Parsing {form} text", f"{spread(values, '.1f', '×')} libffm's conversion", "2×"


def whole_process(bench: Any) -> Lines:
    name, folder = bench.data("click_log"), bench.folder
    command = [*TRAIN, f"{name}.train", "--model", "ffm", "--n-factors", 4, "--max-epochs"]
    peers = {}
    if shutil.which("ffm-train"):
        peers["libffm"] = lambda: run(["ffm-train", "-t", 5, f"{name}.train", "model"], folder)
    if find_spec("xlearn"):
        peers["xLearn"] = lambda: call("xlearn", folder, name, "ffm", 4, 5, 1, "")
    run([*command, 1], folder)  # fill the cache of compiled code
    results = {who: [] for who in ("handfm", *peers)}
    for _ in range(bench.repeats):
        for who, train in {"handfm": lambda: run([*command, 5], folder), **peers}.items():
            _forget_parsing(bench)
            results[who].append(train())
    ours = results.pop("handfm")
    for who, theirs in results.items():
        ratios = [them.seconds / us.seconds for us, them in zip(ours, theirs, strict=True)]
        work = "Text to saved FFM, 5 epochs, whole process"
        yield work, f"{spread(ratios, '.1f', '×')} {who}", "1.3×"
    peaks = {"handfm": ours} | results
    memory = (f"{who} {max(r.megabytes for r in runs):.0f} MB" for who, runs in peaks.items())
    yield "Its peak memory", ", ".join(memory), "libffm's"


def threads(bench: Any) -> Lines:
    for model, k, share in (("ffm", 4, 1), ("fm", 16, 1), ("afm", 16, 0.1)):
        job = in_python("ours", epochs=6), bench.folder, bench.data("click_log", share)
        case = Case(model, k, "click_log", 1)
        pairs = [[measure(*job, case, n) for n in (1, 2)] for _ in range(bench.repeats)]
        ratios = [one["seconds"] / two["seconds"] for one, two in pairs]
        change = median(two["loss"] / one["loss"] - 1 for one, two in pairs)
        result = f"{spread(ratios, '.2f', '×')} one thread, log loss {change:+.2%}"
        yield f"`n_jobs=2`, {model.upper()}, k={k}", result, "1.6×, within 0.5%"


def encoding(bench: Any) -> Lines:
    times = [call("encode", bench.folder, 1_000_000).answer() for _ in range(bench.repeats)]
    ratios = [theirs / ours for ours, theirs in times]
    yield "Encoding 1,000,000 × 10", f"{spread(ratios, '.1f', '×')} `OneHotEncoder`", "1×"


def one_row(bench: Any) -> Lines:
    rounds = [
        [call("one_row", bench.folder, model).answer() for model in MODELS]
        for _ in range(bench.repeats)
    ]
    for position, (source, target) in enumerate((("a CSR row", 50), ("a dict", 200))):
        by_model = ([pair[position] for pair in same] for same in zip(*rounds, strict=True))
        result = " / ".join(spread(times, ".0f") for times in by_model)
        yield f"One prediction from {source}: FM / FFM / AFM", f"{result} µs", f"{target} µs"


def starting(bench: Any) -> Lines:
    command = [sys.executable, "-c", "import handfm"]
    times = [run(command, bench.folder).seconds for _ in range(5)]
    yield "`import handfm`, with Python's own start", spread(times, ".2f", " s"), "0.4 s"
    firsts = []
    for model in MODELS:
        with tempfile.TemporaryDirectory() as cache:
            job = "first_fit", bench.folder, model
            firsts.append([call(*job, NUMBA_CACHE_DIR=cache).answer() for _ in range(2)])
    for position, (state, target) in enumerate((("empty", 8), ("warm", 1.5))):
        result = " / ".join(f"{pair[position]:.1f}" for pair in firsts)
        yield f"First `fit`, {state} cache: FM / FFM / AFM", f"{result} s", f"{target} s"


def scaling(bench: Any) -> Lines:
    """Process start is the same at any size, so it is measured on a few rows and taken away."""
    names = [bench.data("ten_fields", share) for share in (0.05, 1, 10)]
    rows = [bench.facts[name]["rows"] for name in names]
    for way, flags in (("In memory", []), ("`--stream`", ["--stream"])):
        command = [*TRAIN, "--model", "ffm", "--n-factors", 4, "--max-epochs", 10, *flags]
        run([*command, f"{names[0]}.train"], bench.folder)
        runs = [
            [run([*command, f"{name}.train"], bench.folder) for name in names]
            for _ in range(bench.repeats)
        ]
        by_size = list(zip(*runs, strict=True))
        seconds = [median(done.seconds for done in same) for same in by_size]
        peaks = [median(done.megabytes for done in same) for same in by_size]
        work = f"{way}, {' / '.join(f'{n:,}' for n in rows)} rows"
        yield f"{work}: time", _growth(rows, seconds, ".1f", "s"), "10×"
        if flags:
            yield f"{work}: memory", " / ".join(f"{mb:.0f}" for mb in peaks) + " MB", "level"
        else:
            yield f"{work}: memory", _growth(rows, peaks, ".0f", "MB"), "10×"


def _growth(rows: list[float], costs: list[float], form: str, unit: str) -> str:
    """The costs, and the last over the middle one, once the cost of no rows is taken away."""
    start = costs[0] - rows[0] * (costs[1] - costs[0]) / (rows[1] - rows[0])
    listed = " / ".join(f"{cost:{form}}" for cost in costs)
    return f"{listed} {unit}: {(costs[2] - start) / (costs[1] - start):.1f}× past the start"


PARTS = (parsing, whole_process, threads, encoding, one_row, starting, scaling)
