"""Measure handfm beside every peer that is installed, and print the performance page's tables.

    python docs/benchmarks/speed.py [--only WORD ...] [--rows N] [--repeats N] [--chart FILE]

Needs Linux, and a machine that is doing nothing else.
"""

import argparse
import sys
import tempfile
import time
from functools import cache
from pathlib import Path
from statistics import median

import overheads
from contenders import Case, in_python, measure, peers_for
from measuring import call, print_table, spread
from shapes import FIELD_COUNTS

SECONDS_FOR_ROUNDS = 45  # a quick case is noisier, so it gets up to three times the rounds
CASES = [
    Case("ffm", 4, "two_ids"),
    *(Case("ffm", 4, f"{F}_fields") for F in FIELD_COUNTS if F < 10),
    Case("ffm", 4, "ten_fields"),
    *(Case("ffm", 4, f"{F}_fields") for F in FIELD_COUNTS if F > 10),
    *(Case("ffm", 4, shape) for shape in ("click_log", "multi_valued", "few_of_many")),
    Case("ffm", 10, "click_log", share=1 / 3),
    Case("ffm", 16, "click_log"),
    Case("ffm", 16, "click_log", has_avx512=False),
    *(Case("fm", k, "click_log") for k in (4, 5, 10, 16, 64)),
    *(Case("fm", 16, shape) for shape in ("two_ids", "ten_fields", "multi_valued", "few_of_many")),
    Case("afm", 16, "click_log", share=0.1),
    Case("afm", 16, "ten_fields", share=1 / 3),
    Case("ffm", 4, "click_log", "predict", share=1 / 3),
    Case("fm", 16, "click_log", "predict"),
    Case("afm", 16, "click_log", "predict", share=0.1),
]


class Bench:
    """A folder of generated data, and how much to measure."""

    def __init__(self, folder: Path, n_rows: int, repeats: int) -> None:
        self.folder, self.n_rows, self.repeats = folder, n_rows, repeats
        self.facts: dict[str, dict[str, float]] = {}

    def data(self, shape: str, share: float = 1.0) -> str:
        """The name of a data set, which is written on first use."""
        n_rows = round(self.n_rows * share)
        name = f"{shape}-{n_rows}"
        if name not in self.facts:
            done = call("generate", self.folder, name, shape, n_rows, shape == "click_log")
            self.facts[name] = done.answer() | {"rows": n_rows}
        return name


def label(case: Case) -> str:
    shape = case.shape.replace("_", " ") + ("" if case.has_avx512 else ", without AVX-512")
    return f"{case.model.upper()} {case.work}, k={case.k}, {shape}"


@cache
def is_outclassed(bench: Bench, model: str) -> bool:
    """Whether modern-fm trains so slowly, in a trial, that it would only make the run long."""
    peers = peers_for(model)
    if "modern-fm" not in peers or len(peers) == 1:
        return False
    job = bench.folder, bench.data("ten_fields"), Case(model, 4, "ten_fields"), 1
    seconds = {name: peer(*job)[0] for name, peer in peers.items()}
    print(f"{model.upper()} trial, seconds an epoch: {seconds}", file=sys.stderr)
    return seconds["modern-fm"] > 2 * min(seconds.values())


def compare(bench: Bench, case: Case) -> tuple[list[float], list[str]]:
    """The ratio in each round, and the case's line of the table."""
    peers = peers_for(case.model)
    if case.work == "epoch" and is_outclassed(bench, case.model):
        del peers["modern-fm"]
    name = bench.data(case.shape, case.share)
    contenders = {"handfm": in_python("ours"), **peers}
    rounds, end = [], time.monotonic() + SECONDS_FOR_ROUNDS
    while len(rounds) < bench.repeats * (3 if time.monotonic() < end else 1):
        rounds.append(
            {who: measure(it, bench.folder, name, case) for who, it in contenders.items()}
        )
        seconds = {who: rounds[0][who]["seconds"] for who in peers}
        for who in [who for who in peers if seconds[who] > 1.5 * min(seconds.values())]:
            del peers[who], contenders[who]  # too far behind to be the fastest

    def typical(who: str, what: str) -> float:
        return median(results[who].get(what, 0) for results in rounds)

    ours = typical("handfm", "seconds")
    fastest = min(peers, key=lambda who: typical(who, "seconds"), default=None)
    ratios = [r[fastest]["seconds"] / r["handfm"]["seconds"] for r in rounds] if fastest else []
    sides = ["handfm", fastest] if fastest else ["handfm"]
    return ratios, [
        label(case),
        f"{ours / bench.facts[name]['rows'] * 1e6:.2f}",
        f"{spread(ratios, '.1f', '×')} {fastest}" if fastest else "no peer",
        " / ".join(f"{typical(who, 'loss'):.3f}" for who in sides) if case.work == "epoch" else "",
        " / ".join(f"{typical(who, 'megabytes'):.0f}" for who in sides),
        share_of_limit(bench, name, case, ours),
    ]


@cache
def limits(folder: Path) -> dict[str, float]:
    return call("machine", folder).answer()


def share_of_limit(bench: Bench, name: str, case: Case, seconds: float) -> str:
    """Parameter bytes moved against the bandwidth, or AFM's matrix products against sgemm."""
    facts, trains = bench.facts[name], case.work == "epoch"
    n, per_second = facts["entries"], facts["rows"] / seconds / 1e9
    if case.model == "afm":
        rate = per_second * n * (n - 1) / 2 * 2 * case.k * 16 * (3 if trains else 1)
        return f"{rate / limits(bench.folder)['sgemm']:.0%} of sgemm"
    numbers = n * (case.k * (min(n, facts["fields"]) if case.model == "ffm" else 1) + 1)
    rate = per_second * numbers * 4 * (4 if trains else 1)  # θ and G, each read and written
    return f"{rate / limits(bench.folder)['bandwidth']:.0%}"


def draw(ratios: dict[Case, list[float]], path: Path) -> None:
    from matplotlib.figure import Figure

    figure = Figure(figsize=(7.5, 0.27 * len(ratios) + 1), layout="constrained")
    ax, colours = figure.subplots(), {"fm": "#0072b2", "ffm": "#d55e00", "afm": "#009e73"}
    for position, (case, values) in enumerate(ratios.items()):
        ax.plot([min(values), max(values)], [position] * 2, color=colours[case.model])
        ax.plot(median(values), position, "o", color=colours[case.model])
    ax.axvline(1, color="grey", linewidth=0.8)
    ax.set_xscale("log")
    ax.set_xticks([1, 2, 3, 5, 10, 20], ["1×", "2×", "3×", "5×", "10×", "20×"])
    ax.set_yticks(range(len(ratios)), map(label, ratios), fontsize=9)
    ax.minorticks_off()
    ax.invert_yaxis()
    ax.grid(alpha=0.25)
    ax.set_xlabel("Speed against the fastest peer: median and range")
    figure.savefig(path, dpi=110)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--only", nargs="+", default=[""], help="the lines whose names hold these")
    parser.add_argument("--rows", type=int, default=300_000)
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--chart", type=Path)
    options = parser.parse_args()

    def is_wanted(name: str) -> bool:
        return any(word in name for word in options.only)

    with tempfile.TemporaryDirectory() as folder:
        bench = Bench(Path(folder), options.rows, options.repeats)
        machine = limits(bench.folder)
        print(f"One core: {machine['bandwidth']:.0f} GB/s, sgemm {machine['sgemm']:.0f} GFLOP/s\n")
        ratios = {}

        def lines():
            for case in CASES:
                if is_wanted(label(case)):
                    ratios[case], line = compare(bench, case)
                    yield line

        header = "Work", "µs a row", "Against the fastest peer", "Log loss", "MB", "Limit"
        print_table(header, lines())
        parts = (part for part in overheads.PARTS if is_wanted(part.__name__))
        print_table(("Work", "Measured"), (line for part in parts for line in part(bench)))
    if options.chart:
        draw({case: values for case, values in ratios.items() if values}, options.chart)


if __name__ == "__main__":
    main()
