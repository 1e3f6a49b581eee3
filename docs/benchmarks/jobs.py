"""The work that the speed benchmark gives a process of its own: `jobs.py NAME JSON_ARGUMENTS`.

Each job imports only what it uses, so that its peak memory is its own. A contender that is
given 0 epochs times prediction instead.
"""

import json
import pickle
import sys
import types
from pathlib import Path
from statistics import median

import numpy as np
from measuring import cpu_timed, timed

TEST_ROWS = 30_000


def generate(name: str, shape: str, n_rows: int, as_libsvm: bool = False) -> dict[str, float]:
    """Write NAME.train and NAME.test, as libffm text and as pickles."""
    import shapes

    import handfm

    rows, y = shapes.make(shape, n_rows + TEST_ROWS)
    n_rows = len(y) - TEST_ROWS
    for part, chosen in (("train", slice(n_rows)), ("test", slice(n_rows, None))):
        handfm.write_libffm(f"{name}.{part}", rows[chosen], y[chosen])
        Path(f"{name}.{part}.pickle").write_bytes(pickle.dumps((rows[chosen], y[chosen])))
    if as_libsvm:
        handfm.write_libsvm(f"{name}.libsvm", rows[:n_rows], y[:n_rows])
    np.savetxt(f"{name}.labels", y[n_rows:])
    return {"entries": len(rows.indices) / len(rows), "fields": rows.n_fields}


def _load(name: str) -> list:
    parts = []
    for part in ("train", "test"):
        with open(f"{name}.{part}.pickle", "rb") as file:
            parts += pickle.load(file)
    return parts


def _estimator(model: str, **settings):
    import handfm

    estimator = getattr(handfm, f"{model.upper()}Classifier")
    return estimator(early_stopping=False, random_state=0, **settings)


def ours(name: str, model: str, k: int, epochs: int, threads: int) -> dict[str, float]:
    """The whole public `fit`, initialization and checks included, once the kernels are loaded."""
    import handfm

    (X, y), (X_test, _) = (handfm.read_libffm(f"{name}.{part}") for part in ("train", "test"))
    few = X[:99]
    tiny = handfm.Rows(few.indptr, few.fields, few.values, few.fields, n_fields=X.n_fields)
    _estimator(model, n_factors=k, max_epochs=1, n_jobs=threads).fit(tiny, y[:99]).predict(tiny)
    estimator = _estimator(model, n_factors=k, max_epochs=epochs or 1, n_jobs=threads)
    fit = (cpu_timed if threads == 1 else timed)(estimator.fit, X, y)
    if epochs == 0:
        return {"predict": cpu_timed(estimator.predict_proba, X)}
    np.savetxt("predictions", estimator.predict_proba(X_test)[:, 1])
    return {"epoch": fit / epochs}


def xlearn(
    name: str,
    model: str,
    k: int,
    epochs: int,
    threads: int,
    predict_on: str,
    validate: bool = False,
) -> None:
    """Its own messages carry the times."""
    import xlearn

    trainer = getattr(xlearn, f"create_{model}")()
    trainer.setTrain(f"{name}.train")
    trainer.disableEarlyStop()
    if validate:
        trainer.setValidate(f"{name}.test")
    settings = {"task": "binary", "opt": "adagrad", "k": k, "epoch": epochs, "nthread": threads}
    if model == "fm":  # with normalisation, its FM all but ignores the interactions
        trainer.disableNorm()
        settings["lr"] = 0.05
    trainer.fit(settings, "model")
    if predict_on:
        trainer.setTest(f"{name}.{predict_on}")
        trainer.setSigmoid()
        trainer.predict("model", "predictions")


def modern_fm(name: str, model: str, k: int, epochs: int, threads: int) -> dict[str, float]:
    import modern_fm

    X, y, X_test, _ = _load(name)
    fields = np.zeros(X.n_features, np.int64)
    fields[X.indices] = X.fields
    extra, X = {"field_ids": fields} if model == "ffm" else {}, X.tocsr()
    kind = getattr(modern_fm, f"{model.upper()}Classifier")
    if epochs == 0:  # only prediction is wanted, and its speed does not depend on training
        estimator = kind(n_factors=k, max_iter=1, n_jobs=threads).fit(X[:999], y[:999], **extra)
        return {"predict": cpu_timed(estimator.predict_proba, X)}
    # Its start is left out, as the other peers' is, by taking away a fit of one epoch.
    start = cpu_timed(kind(n_factors=k, max_iter=1, n_jobs=threads).fit, X, y, **extra)
    estimator = kind(n_factors=k, max_iter=epochs, n_jobs=threads, random_state=0)
    fit = cpu_timed(estimator.fit, X, y, **extra)
    np.savetxt("predictions", estimator.predict_proba(X_test.tocsr())[:, 1])
    return {"epoch": (fit - start) / (epochs - 1)}


def deepctr(name: str, model: str, k: int, epochs: int, threads: int) -> dict[str, float]:
    """At whichever batch size is quickest."""
    stub = types.ModuleType("deepctr_torch.utils")  # or its import would send a version request
    stub.check_version = lambda version: None
    sys.modules[stub.__name__] = stub
    import torch
    from deepctr_torch.inputs import SparseFeat
    from deepctr_torch.models import AFM

    torch.set_num_threads(threads)
    X, y, X_test, _ = _load(name)
    ids = np.concatenate([X.indices, X_test.indices]).reshape(-1, X.n_fields)
    ids = ids - ids.min(axis=0)
    columns = [SparseFeat(f"c{f}", int(ids[:, f].max()) + 1, k) for f in range(X.n_fields)]

    def part(rows: slice) -> dict[str, np.ndarray]:
        return {column.name: ids[rows, f] for f, column in enumerate(columns)}

    def fit(n_rows: int, batch_size: int, epochs: int):
        no_l2 = {"l2_reg_linear": 0, "l2_reg_embedding": 0, "l2_reg_att": 0}
        network = AFM(columns, columns, attention_factor=16, init_std=0.01, **no_l2)
        network.compile(torch.optim.Adagrad(network.parameters(), 0.05), "binary_crossentropy")
        options = {"batch_size": batch_size, "epochs": epochs, "verbose": 0}
        return network, cpu_timed(network.fit, part(slice(n_rows)), y[:n_rows], **options)

    network, _ = fit(256, 256, 1)  # and PyTorch is now warm
    sizes = 256, 1024, 4096, 8192
    if epochs == 0:
        return {
            "predict": min(cpu_timed(network.predict, part(slice(len(X))), size) for size in sizes)
        }
    remembered = Path(f"{name}.batch_size")
    if not remembered.exists():
        remembered.write_text(str(min(sizes, key=lambda size: fit(8192, size, 1)[1])))
    network, seconds = fit(len(X), int(remembered.read_text()), epochs)
    np.savetxt("predictions", network.predict(part(slice(len(X), None)), 256))
    return {"epoch": seconds / epochs}


def machine() -> dict[str, float]:
    """One core's limits: GB/s read and written over an array far past the cache, and GFLOP/s."""
    numbers, square = np.ones(2**27, np.float32), np.ones((2048, 2048), np.float32)
    sweep = min(cpu_timed(np.multiply, numbers, 1, out=numbers) for _ in range(5))
    product = min(cpu_timed(np.matmul, square, square) for _ in range(5))
    return {"bandwidth": 2 * numbers.nbytes / sweep / 1e9, "sgemm": 2 * 2048**3 / product / 1e9}


def parse(path: str, reader: str) -> float:
    """Seconds for a second reading, when the scanner is loaded."""
    import handfm

    return [cpu_timed(getattr(handfm, reader), path) for _ in range(2)][1]


def encode(n_rows: int) -> list[float]:
    """Our seconds and OneHotEncoder's, for five columns of text and five of ids."""
    import pandas as pd
    from sklearn.preprocessing import OneHotEncoder

    import handfm

    rng = np.random.default_rng(0)
    table = pd.DataFrame(
        {f"c{c}_id": rng.integers(10 ** (c % 4 + 1), size=n_rows) for c in range(10)}
    )
    table[table.columns[:5]] = "v" + table[table.columns[:5]].astype(str)
    return [
        cpu_timed(encoder.fit_transform, table) for encoder in (handfm.Encoder(), OneHotEncoder())
    ]


def one_row(model: str) -> list[float]:
    """Microseconds to predict one row of ten columns: from SciPy's CSR, and from a dict."""
    rng = np.random.default_rng(0)
    table = {f"c{c}": np.char.add("v", rng.integers(50, size=2000).astype(str)) for c in range(10)}
    y = rng.integers(2, size=2000)
    on_table = _estimator(model, max_epochs=1).fit(table, y)
    X = on_table.encoder_.transform(table).tocsr()
    names = on_table.encoder_.get_feature_names_out()
    fields = {"fields": [name.split("=")[0] for name in names]} if model == "ffm" else {}
    on_matrix = _estimator(model, max_epochs=1, **fields).fit(X, y)
    jobs = (on_matrix, X[:1]), (on_table, {name: str(cells[0]) for name, cells in table.items()})
    return [1e6 * median(timed(fit.predict_proba, row) for _ in range(3000)) for fit, row in jobs]


def first_fit(model: str) -> float:
    """Seconds for a process's first `fit`, of a small table, with the defaults."""
    import handfm

    table, late = handfm.datasets.load_flights()
    table = {name: cells[:1000] for name, cells in table.items()}
    return cpu_timed(getattr(handfm, f"{model.upper()}Classifier")().fit, table, late[:1000])


if __name__ == "__main__":
    answer = globals()[sys.argv[1]](*json.loads(sys.argv[2]))
    print("\n" + json.dumps(answer))
