"""`save` and `load`: round trips, damaged files, checkpoints and Ctrl-C."""

import json
import pickle
import sys
import zipfile

import numpy as np
import pytest
import toys
from toys import assert_same, each_classifier, each_estimator, exact, quick, scores

from handfm import AFMRegressor, Encoder, FFMClassifier, FMClassifier, load


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model.npz"


def contents(path):
    with np.load(path, allow_pickle=False) as archive:
        arrays = dict(archive)
    return json.loads(arrays.pop("header").tobytes()), arrays


def rewrite(path, header, arrays):
    np.savez(path, header=np.frombuffer(json.dumps(header).encode(), np.uint8), **arrays)


@each_estimator
@pytest.mark.parametrize("form", ["table", "matrix", "rows"])
@pytest.mark.parametrize("make", [quick, exact])
def test_round_trip(kind, form, make, path):
    X, y = (toys.table if form == "table" else toys.matrix)(kind)
    X = toys.as_rows(X) if form == "rows" else X
    linear_only = ["shop"] if form == "table" else [1]
    model = make(kind, normalize=form == "rows", linear_only=linear_only).fit(X, y, eval_set=(X, y))
    model.save(path)
    loaded = load(path)
    assert type(loaded) is kind and loaded.get_params() == model.get_params()
    for name in ("history_", "best_epoch_", "n_features_in_"):
        assert getattr(loaded, name) == getattr(model, name)
    np.testing.assert_array_equal(scores(loaded, X), scores(model, X))
    assert np.isfinite(scores(loaded.partial_fit(X, y), X)).all()
    model.save(path, training_state=True)
    assert_same(load(path).partial_fit(X, y), model.partial_fit(X, y))


@each_classifier
@pytest.mark.parametrize("labels", [("não", "да"), (False, True), (-1, 1), (0.5, 2.5)])
def test_labels_and_class_weights_keep_their_type(kind, labels, path):
    X, y = toys.matrix(kind)
    y = np.array(labels)[y]
    model = quick(kind, class_weight={y[0]: np.float32(2)}).fit(X, y)
    model.save(path)
    loaded = load(path)
    assert loaded.class_weight == model.class_weight
    np.testing.assert_array_equal(loaded.predict(X), model.predict(X), strict=True)
    assert_same(loaded.fit(X, y), model)


@pytest.mark.parametrize("fields", [list("aabbc"), np.array([0, 0, 3, 3, 1]), range(5)])
def test_fields_and_numpy_settings(fields, path):
    X, y = toys.matrix(FFMClassifier)
    settings = {"dtype": np.float32, "max_epochs": np.int64(2), "shuffle": np.True_}
    model = quick(FFMClassifier, fields=fields, random_state=np.random.default_rng(0), **settings)
    model.fit(X, y).save(path)
    np.testing.assert_array_equal(scores(load(path), X), scores(model, X))
    assert_same(load(path).fit(X, y), model)


@pytest.mark.parametrize("fitted", [False, True])
def test_the_encoder_setting_is_kept(fitted, path):
    X, y = toys.table(FMClassifier)
    encoder = Encoder({"price": "scaled", "shop": "hashed"}, hash_size=8)
    model = quick(FMClassifier, encoder=encoder.fit(X) if fitted else encoder).fit(X, y)
    model.save(path)
    assert load(path).encoder_.summary() == model.encoder_.summary()
    assert_same(load(path).fit(X, y), model)


def test_there_is_no_pickle_inside_and_none_is_read(path):
    X, y = toys.table(FMClassifier)
    quick(FMClassifier).fit(X, y.astype(str).astype(object)).save(path, training_state=True)
    header, arrays = contents(path)
    assert all(name.endswith(".npy") for name in zipfile.ZipFile(path).namelist())
    assert not any(array.dtype.hasobject for array in arrays.values())
    rewrite(path, header, arrays | {"classes": arrays["classes"].astype(object)})
    with pytest.raises(ValueError, match="damaged"):
        load(path)


def test_a_failed_save_leaves_the_older_file(path, monkeypatch):
    def full_disk(descriptor):
        raise OSError(28, "No space left on device")

    model = quick(FMClassifier).fit(*toys.matrix(FMClassifier))
    path.write_bytes(b"older")
    with pytest.raises(ValueError, match="not fitted"):
        FMClassifier().save(path)
    monkeypatch.setattr("os.fsync", full_disk)
    with pytest.raises(OSError, match="No space"):
        model.save(path)
    assert path.read_bytes() == b"older" and list(path.parent.iterdir()) == [path]


def test_foreign_and_newer_files(path):
    model = quick(FMClassifier).fit(*toys.matrix(FMClassifier))
    np.savez(path, V=np.zeros(3))
    for data in (path.read_bytes(), b"", b"1 0:1 2:1\n", pickle.dumps(model)):
        path.write_bytes(data)
        with pytest.raises(ValueError, match="model.npz is not a handfm model"):
            load(path)
    model.save(path)
    header, arrays = contents(path)
    rewrite(path, header | {"version": header["version"] + 1}, arrays)
    with pytest.raises(ValueError, match="newer.*Upgrade"):
        load(path)


def checkpoint(kind, data, path):
    """Write a file with everything in it: the optimizer's state, and a best epoch."""
    X, y = data(kind, 60)
    save = [lambda model, _: model.save(path, training_state=True)]
    quick(kind, early_stopping=True, max_epochs=2).fit(X, y, eval_set=(X, y), callbacks=save)
    return X, y


@each_classifier
def test_any_array_that_is_missing_or_of_the_wrong_shape(kind, path):
    checkpoint(kind, toys.table, path)
    header, arrays = contents(path)
    for name, array in arrays.items():
        others = {key: value for key, value in arrays.items() if key != name}
        changes = [{name: array[None]}, {name: np.atleast_1d(array)[:-1]}]
        changes += [{name: np.full_like(array, np.nan)}] if array.dtype.kind == "f" else []
        for change in changes + ([] if name == "best_V" else [{}]):
            rewrite(path, header, others | change)
            with pytest.raises(ValueError, match="model.npz is truncated or damaged"):
                load(path)


@each_classifier
def test_cut_or_flipped_bytes_give_an_error_or_the_same_model(kind, path):
    X, _ = checkpoint(kind, toys.table, path)
    sound, expected, rng = path.read_bytes(), scores(load(path), X), np.random.default_rng(0)
    for position in rng.integers(len(sound), size=100):
        path.write_bytes(sound[:position])
        with pytest.raises(ValueError, match="model.npz"):
            load(path)
        flipped = bytearray(sound)
        flipped[position] ^= 1 << int(rng.integers(8))
        path.write_bytes(flipped)
        try:
            model = load(path)
        except ValueError as error:
            assert "model.npz" in str(error)
        else:
            np.testing.assert_array_equal(scores(model, X), expected)


def variants(node):
    """Copies of a JSON value, each with one part replaced."""
    yield from (None, -1, 10**12, "x", [])
    keys = node if isinstance(node, dict) else range(len(node)) if isinstance(node, list) else ()
    for key in keys:
        for variant in variants(node[key]):
            changed = node.copy()
            changed[key] = variant
            yield changed


@pytest.mark.parametrize(
    ("kind", "data"), [(FFMClassifier, toys.matrix), (AFMRegressor, toys.table)]
)
def test_a_wrong_header_gives_an_error_or_a_working_model(kind, data, path):
    X, _ = checkpoint(kind, data, path)
    header, arrays = contents(path)
    refused = 0
    for changed in variants(header):
        rewrite(path, changed, arrays)
        try:  # the reference checks its indices, where a kernel would read what is not there
            assert np.isfinite(scores(load(path).set_params(backend="numpy"), X)).all()
        except ValueError:
            refused += 1
    assert refused > 20


@each_estimator
@pytest.mark.parametrize("data", [toys.table, toys.matrix])
@pytest.mark.parametrize("mode", ["defaults", "own split", "eval_set", "no stopping"])
def test_every_checkpoint_resumes_to_the_unbroken_model(kind, data, mode, tmp_path):
    X, y = data(kind, 100)
    if data is toys.table:  # with categories too rare for a feature of their own
        X["note"] = [f"n{min(i, 30)}" for i in range(100)]
    settings = {"max_epochs": 8, "patience": 2, "learning_rate": 0.1, "optimizer": "adam"}
    settings |= {"dropout": 0.2, "pretrain_epochs": 1} if toys.is_afm(kind) else {}
    settings |= {"early_stopping": mode != "no stopping"}
    valid = ({k: v[:50] for k, v in X.items()} if data is toys.table else X[:50], y[49::-1])
    eval_set, paths = valid if mode == "eval_set" else None, []

    def save(model, record):
        paths.append(tmp_path / f"{len(paths)}.npz")
        model.save(paths[-1], training_state=True)

    unbroken = kind(random_state=0, **{} if mode == "defaults" else settings)
    unbroken.fit(X, y, eval_set=eval_set, callbacks=[save])
    assert len(paths) > 2
    for path in paths[:12] + paths[12:][-12:]:
        resumed = load(path).set_params(warm_start=True).fit(X, y, eval_set=eval_set)
        assert_same(resumed, unbroken)
        assert (resumed.history_, resumed.best_epoch_) == (unbroken.history_, unbroken.best_epoch_)


def test_a_checkpoint_with_an_encoder_fitted_elsewhere_resumes_exactly(path):
    X, y = toys.table(FMClassifier)
    encoder = Encoder().fit(X | {"shop": ["a", "b"] * 100})
    save = [lambda m, r: m.save(path, training_state=True) if r["epoch"] == 1 else None]
    unbroken = quick(FMClassifier, encoder=encoder).fit(X, y, callbacks=save)
    assert_same(load(path).set_params(warm_start=True).fit(X, y), unbroken)


def test_a_killed_run_resumes_in_another_process(path):
    code = """
        import os, sys, handfm, toys
        def save_or_die(model, record):
            if record["epoch"] == 3:
                os._exit(9)
            model.save(sys.argv[1], training_state=True)
        kind = handfm.FFMClassifier
        kind(random_state=0).fit(*toys.table(kind), callbacks=[save_or_die])
    """
    toys.python(code, path, status=9)
    X, y = toys.table(FFMClassifier)
    resumed = load(path).set_params(warm_start=True).fit(X, y)
    assert_same(resumed, FFMClassifier(random_state=0).fit(X, y))


@pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX signals")
def test_ctrl_c_is_raised_and_leaves_a_usable_model(path):
    code = """
        import os, signal, sys, threading, handfm, toys
        signal.signal(signal.SIGINT, signal.default_int_handler)
        def ctrl_c_soon(model, record):
            if record["epoch"] == 2:
                threading.Timer(0.05, os.kill, (os.getpid(), signal.SIGINT)).start()
        for kind in toys.CLASSIFIERS:
            X, y = toys.table(kind, 20_000)
            for options in ({}, {"early_stopping": True, "patience": 10**6}, {"n_jobs": 2}):
                model = toys.quick(kind, max_epochs=10**6, **options)
                try:
                    model.fit(X, y, callbacks=[ctrl_c_soon])
                except KeyboardInterrupt:
                    model.save(sys.argv[1], training_state=True)
                    print(handfm.load(sys.argv[1]).partial_fit(X, y).score(X, y) > 0.8)
                    print(model.score(X, y) > 0.8)
    """
    assert toys.python(code, path).split() == ["True"] * 18


@toys.each_classifier
def test_a_plain_save_in_a_callback_holds_the_best_epoch_so_far(kind, tmp_path):
    model = kind(random_state=0, learning_rate=1.0, patience=2)
    X, y = toys.matrix(kind)
    callbacks = [lambda model, _: model.save(tmp_path / "model.npz")]
    model.fit(X, y, eval_set=toys.matrix(kind, seed=1), callbacks=callbacks)
    assert len(model.history_) > model.best_epoch_
    assert np.array_equal(load(tmp_path / "model.npz").factors_, model.factors_)
