"""handfm and its peers, each trained on the same rows and scored in the same way."""

import shutil
from collections.abc import Callable
from importlib.util import find_spec
from pathlib import Path
from typing import NamedTuple

import numpy as np
from measuring import call, run

from handfm import metrics

EPOCHS = 3
AVX2 = {"NUMBA_CPU_NAME": "haswell", "NUMBA_CPU_FEATURES": ""}  # the C++ peers use only SSE


class Case(NamedTuple):
    """One line of the table."""

    model: str
    k: int
    shape: str
    work: str = "epoch"  # or "predict"
    share: float = 1.0  # of the rows, where the peers would take many minutes on all
    has_avx512: bool = True  # if False, our kernels are compiled for an older processor


# (folder, data name, case, threads) -> seconds for the case's work, and peak megabytes.
# For an epoch, each also leaves its test probabilities in the file "predictions".
Contender = Callable[[Path, str, Case, int], tuple[float, float]]


def in_python(job: str, epochs: int = EPOCHS) -> Contender:
    def contender(folder: Path, name: str, case: Case, threads: int) -> tuple[float, float]:
        args = name, case.model, case.k, epochs * (case.work == "epoch"), threads
        done = call(job, folder, *args, **{} if case.has_avx512 else AVX2)
        return done.answer()[case.work], done.megabytes

    return contender


def libffm(folder: Path, name: str, case: Case, threads: int) -> tuple[float, float]:
    command = ["ffm-train", "-k", case.k, "-s", threads]
    if case.work == "predict":  # ffm-predict would count parsing, and a validation pass does not
        done = run([*command, "-t", 1, "-p", f"{name}.train", f"{name}.train", "model"], folder)
        ended, line = done.lines[-1]
        return ended - done.when("tr_time") - float(line.split()[-1]), done.megabytes
    done = run([*command, "-t", EPOCHS, f"{name}.train", "model"], folder)
    run(["ffm-predict", f"{name}.test", "model", "predictions"], folder)
    return (done.lines[-1][0] - done.when("tr_time")) / EPOCHS, done.megabytes


def xlearn(folder: Path, name: str, case: Case, threads: int) -> tuple[float, float]:
    if case.work == "predict":
        done = call("xlearn", folder, name, case.model, case.k, 1, threads, "train")
        return done.when("test loss") - done.when("Start to predict"), done.megabytes
    done = call("xlearn", folder, name, case.model, case.k, EPOCHS, threads, "test")
    return (done.when("100%") - done.when("Epoch")) / EPOCHS, done.megabytes


def peers_for(model: str) -> dict[str, Contender]:
    """The peers that are installed and have this model."""
    peers = {
        "libffm": (libffm, ("ffm",), shutil.which("ffm-train")),
        "xLearn": (xlearn, ("fm", "ffm"), find_spec("xlearn")),
        "modern-fm": (in_python("modern_fm"), ("fm", "ffm"), find_spec("modern_fm")),
        "DeepCTR": (in_python("deepctr"), ("afm",), find_spec("deepctr_torch")),
    }
    return {
        name: peer for name, (peer, models, found) in peers.items() if found and model in models
    }


def measure(
    contender: Contender, folder: Path, name: str, case: Case, threads: int = 1
) -> dict[str, float]:
    """Seconds, megabytes and, for an epoch, the test log loss."""
    (folder / "predictions").unlink(missing_ok=True)
    seconds, megabytes = contender(folder, name, case, threads)
    (folder / "model").unlink(missing_ok=True)  # or writing it out would slow the next contender
    result = {"seconds": seconds, "megabytes": megabytes}
    if case.work == "epoch":
        labels, predictions = (np.loadtxt(folder / f) for f in (f"{name}.labels", "predictions"))
        result["loss"] = metrics.log_loss(labels, predictions)
    return result
