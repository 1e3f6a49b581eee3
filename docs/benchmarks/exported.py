"""The times on the ONNX page: an exported model in ONNX Runtime, beside `predict_proba`.

Usage: python docs/benchmarks/exported.py. It needs onnx and onnxruntime.
"""

import tempfile
import timeit
from functools import partial
from pathlib import Path
from statistics import median

import numpy as np
import onnxruntime
from measuring import print_table, spread

import handfm

ROUNDS = 15
MODELS = {
    "FM": handfm.FMClassifier(),
    "FFM": handfm.FFMClassifier(),
    "AFM": handfm.AFMClassifier(),
    "DeepFM": handfm.DeepFMClassifier(),
    "FM, 100 Gibbs draws": handfm.FMClassifier(solver="gibbs"),
}


def compare(model, table):
    """Return our microseconds for one row, ONNX Runtime's, and their ratio. The sides alternate."""
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    with tempfile.TemporaryDirectory() as folder:
        handfm.save_onnx(path := Path(folder, "model.onnx"), model)
        session = onnxruntime.InferenceSession(path, options)
    some = {name: cells[::100] for name, cells in table.items()}
    result = session.run(None, {name: cells.astype(str) for name, cells in some.items()})[0]
    difference = np.abs(result - model.predict_proba(some)).max()

    row = {name: cells[0].item() for name, cells in table.items()}
    inputs = {name: [str(cell)] for name, cell in row.items()}
    sides = partial(model.predict_proba, row), partial(session.run, None, inputs)
    rounds = [
        [1e6 * timeit.timeit(side, number=200) / 200 for side in sides] for _ in range(ROUNDS)
    ]
    times = [f"{median(side):,.0f} µs" for side in zip(*rounds, strict=True)]
    return (
        *times,
        spread([theirs / ours for ours, theirs in rounds], ".1f", "×"),
        f"{difference:.0e}",
    )


def main():
    table, late = handfm.datasets.load_flights()
    table = {name: np.asarray(cells) for name, cells in table.items()}
    fitted = {name: m.set_params(random_state=0).fit(table, late) for name, m in MODELS.items()}
    assert all(model.factors_.any() for model in fitted.values()), "The linear baseline won."
    header = "Model", "handfm", "ONNX Runtime", "Its time, relative to ours", "Largest difference"
    print_table(header, ([name, *compare(model, table)] for name, model in fitted.items()))


if __name__ == "__main__":
    main()
