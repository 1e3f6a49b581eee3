"""Missing packages, no writable cache, threads and worker processes."""

import multiprocessing
import shutil
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
import toys
from toys import each_classifier, quick, scores

import handfm
from handfm.data import limits


def test_importing_loads_nothing_heavy():
    loaded = toys.python("import sys, handfm; print(*sys.modules)").split()
    assert "handfm" in loaded
    assert not {"numba", "scipy", "pandas", "polars", "sklearn", "matplotlib", "onnx"} & set(loaded)


def test_without_numba_or_any_optional_package(tmp_path):
    for kind in toys.CLASSIFIERS + toys.REGRESSORS:
        X, y = toys.table(kind, 60)
        quick(kind).fit(X, y).save(tmp_path / kind.__name__)
        np.save(tmp_path / f"{kind.__name__}.npy", scores(quick(kind).fit(X, y), X))
    code = """
        import sys
        sys.modules.update(dict.fromkeys(["numba", "llvmlite", "pandas", "polars", "sklearn"]))
        import numpy as np, handfm, toys
        for kind in toys.CLASSIFIERS + toys.REGRESSORS:
            X, y = toys.table(kind, 60)
            path = f"{sys.argv[1]}/{kind.__name__}"
            for model in (handfm.load(path), toys.quick(kind, backend="numpy").fit(X, y)):
                np.testing.assert_allclose(toys.scores(model, X), np.load(f"{path}.npy"), 0, 1e-3)
        try:
            kind().fit(X, y)
        except ImportError as error:
            print(error)
    """
    assert "backend='numpy'" in toys.python(code, tmp_path)


def test_an_install_with_no_writable_cache(tmp_path):
    # Permissions do not bind root. A file where each cache folder would go stops everyone.
    package, blocked = tmp_path / "handfm", tmp_path / "blocked"
    shutil.copytree(Path(handfm.__file__).parent, package, ignore=lambda *_: ["__pycache__"])
    for source in list(package.rglob("__init__.py")):
        source.with_name("__pycache__").touch()
    blocked.touch()
    before = set(tmp_path.rglob("*"))
    code = """
        import sys
        sys.path.insert(0, sys.argv[1])
        import handfm, toys
        assert handfm.__file__.startswith(sys.argv[1])
        X, y = toys.table(handfm.FMClassifier)
        print(handfm.FMClassifier(random_state=0).fit(X, y).score(X, y))
        assert sys.modules["handfm.kernels.fm"].train.stats.cache_path is None
    """
    homes = ["HOME", "XDG_CACHE_HOME", "NUMBA_CACHE_DIR", "LOCALAPPDATA"]
    assert float(toys.python(code, tmp_path, **dict.fromkeys(homes, str(blocked)))) > 0.7
    assert set(tmp_path.rglob("*")) == before


@pytest.mark.parametrize("fault", ["empty index", "empty code", "renamed type", "unwritable"])
def test_a_broken_cache_only_costs_time(fault, tmp_path, monkeypatch):
    import numba

    from handfm.kernels.jit import compiled

    monkeypatch.setattr(numba.config, "CACHE_DIR", str(tmp_path))
    assert compiled(doubled)(2) == 4
    again = compiled(doubled)
    (path,) = tmp_path.rglob("*.nbc" if fault == "empty code" else "*.nbi")
    path.write_bytes(b"chandfm.kernels.gone\nWork\n." if fault == "renamed type" else b"")
    if fault == "unwritable":  # even for root
        path.unlink()
        path.mkdir()
    assert again(3) == 6
    mended = compiled(doubled)
    assert mended(4) == 8 and bool(mended.stats.cache_hits) == (fault != "unwritable")


def test_an_upgrade_never_runs_the_old_machine_code(tmp_path):
    """Only a function that the kernel calls is edited, which Numba alone would not notice."""
    package = tmp_path / "handfm"
    shutil.copytree(Path(handfm.__file__).parent, package, ignore=lambda *_: ["__pycache__"])
    helper, jit = package / "kernels" / "helper.py", "from handfm.kernels.jit import *\n"
    (package / "kernels" / "caller.py").write_text(
        f"{jit}from handfm.kernels.helper import factor\n"
        "@compiled\ndef scaled(x): return factor() * x\n"
    )
    code = """
        import sys
        sys.path.insert(0, sys.argv[1])
        from handfm.kernels.caller import scaled
        print(scaled(1), len(scaled.stats.cache_hits))
    """
    for factor, expected in ((2, "2 0"), (2, "2 1"), (30, "30 0")):
        helper.write_text(f"{jit}@inlined\ndef factor(): return {factor}\n")
        assert toys.python(code, tmp_path).strip() == expected


@pytest.mark.parametrize(
    ("membership", "files"),
    [
        ("0::/", {"memory.max": "5000000", "cpu.max": "250000 100000"}),
        (
            "0::/pods/job",
            {"pods/memory.max": "5000000", "pods/job/memory.max": "max"}
            | {"pods/cpu.max": "max 100000", "pods/job/cpu.max": "300000 100000"},
        ),
        (
            "5:memory:/docker/abc\n4:cpu,cpuacct:/docker/abc\n0::/",
            {"memory/memory.limit_in_bytes": "5000000", "cpu,cpuacct/cpu.cfs_quota_us": "300000"}
            | {"cpu,cpuacct/cpu.cfs_period_us": "100000"}
            | {"cpu,cpuacct/docker/cpu.cfs_quota_us": "-1"}
            | {"cpu,cpuacct/docker/cpu.cfs_period_us": "100000"},
        ),
    ],
    ids=["version 2", "nested", "version 1"],
)
def test_the_limits_of_a_container(tmp_path, monkeypatch, membership, files):
    monkeypatch.setattr("os.sched_getaffinity", lambda _: range(64), raising=False)
    monkeypatch.setattr(limits, "MEMBERSHIP", tmp_path / "cgroup")
    monkeypatch.setattr(limits, "CGROUPS", tmp_path)
    assert limits.memory_limit() > 10**8 and limits.usable_cores() == 64
    for name, text in (files | {"cgroup": membership}).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text + "\n")
    assert limits.memory_limit() == 5_000_000 and limits.usable_cores() == 3


def test_kernels_are_compiled_for_the_process_and_not_for_an_emulating_machine(tmp_path):
    code = """
        import platform, numba, numpy as np
        other = "ARM64" if platform.machine().lower() in ("x86_64", "amd64") else "AMD64"
        platform.machine = lambda: other
        from handfm.kernels.subnormals import FlushToZero
        tiny = np.float32(1e-37)
        with FlushToZero(), np.errstate(all="ignore"):
            print(tiny / np.float32(100) == 0)
    """
    assert toys.python(code, NUMBA_CACHE_DIR=str(tmp_path)).strip() == "True"


def doubled(x):
    return 2 * x


def test_with_the_compiler_switched_off_the_other_backend_is_named():
    code = """
        import handfm, toys
        X, y = toys.table(handfm.FMClassifier)
        model = toys.quick(handfm.FMClassifier, backend="numpy").fit(X, y)
        print(model.set_params(backend="numba").score(X, y) > 0.7)
        try:
            model.fit(X, y)
        except ImportError as error:
            print(error)
    """
    said = toys.python(code, NUMBA_DISABLE_JIT="1")
    assert said.startswith("True") and "NUMBA_DISABLE_JIT" in said and "backend='numpy'" in said


def fit_and_score(kind, seed=0):
    X, y = toys.table(kind, 3000, seed)
    return scores(quick(kind).fit(X, y), X)


def test_threads_fit_at_once_from_a_cold_start():
    code = """
        from concurrent.futures import ThreadPoolExecutor
        import toys
        from test_environments import fit_and_score
        kinds = 2 * (toys.CLASSIFIERS + toys.REGRESSORS)
        with ThreadPoolExecutor(6) as pool:
            together = list(pool.map(fit_and_score, kinds, range(12)))
        print(*((fit_and_score(kinds[i], i) == together[i]).all() for i in range(12)))
    """
    assert toys.python(code).split() == ["True"] * 12


@each_classifier
def test_threads_predict_with_one_model(kind):
    model = quick(kind).fit(*toys.table(kind))
    tables = [toys.table(kind, n, seed=n)[0] for n in (1, 5, 300, 5000)] * 20
    with ThreadPoolExecutor(4) as pool:
        together = list(pool.map(model.decision_function, tables))
    for X, result in zip(tables, together, strict=True):
        np.testing.assert_array_equal(result, scores(model, X))


def test_predicting_while_another_thread_grows_the_model():
    """The model has met the wider X, and is still reading y, when the prediction comes."""
    code = """
        from concurrent.futures import ThreadPoolExecutor
        import numpy as np, handfm, toys
        narrow = handfm.Rows([0, 2, 4], [0, 1, 2, 1], [1.0] * 4, [0, 1, 0, 1])
        wide = handfm.Rows([0, 2, 4], [0, 500_000, 2, 400_000], [1.0] * 4, [0, 1, 0, 1])

        class SlowLabels:
            def __array__(self, dtype=None, copy=None):
                with ThreadPoolExecutor(1) as pool:
                    answers.append(pool.submit(model.decision_function, wide))
                return np.array([0, 1])

        for kind in toys.CLASSIFIERS:
            for method in ("partial_fit", "fit"):
                model, answers = toys.quick(kind).fit(narrow, [0, 1]), []
                before = model.decision_function(wide)
                getattr(model, method)(wide, SlowLabels())
                error = answers[0].exception()
                print(isinstance(error, ValueError) or (answers[0].result() == before).all())
    """
    assert toys.python(code).split() == ["True"] * 6


@pytest.mark.parametrize("method", ["fork", "spawn"])
def test_worker_processes(method):
    if method not in multiprocessing.get_all_start_methods():
        pytest.skip(f"no {method} here")
    code = """
        import multiprocessing, sys, toys
        from concurrent.futures import ProcessPoolExecutor
        from test_environments import fit_and_score
        X, y = toys.table(toys.CLASSIFIERS[0], 3000)
        threaded = [toys.quick(kind, n_jobs=2).fit(X, y) for kind in toys.CLASSIFIERS]
        with ProcessPoolExecutor(2, multiprocessing.get_context(sys.argv[1])) as pool:
            for model in threaded:
                there = pool.submit(fit_and_score, type(model)).result()
                print((there == fit_and_score(type(model))).all())
                there = pool.submit(toys.scores, model, X).result()
                print((there == toys.scores(model, X)).all())
                print(pool.submit(model.partial_fit, X, y).result().score(X, y) > 0.8)
    """
    assert toys.python(code, method).split() == ["True"] * 9
