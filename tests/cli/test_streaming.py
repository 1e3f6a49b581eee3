"""Reading in chunks, and training from them."""

import os
import tracemalloc
from pathlib import Path

import numpy as np
import pytest
from commands import QUICK, sales, shell_in, write_csv

import handfm
from handfm.data import dataset
from handfm.estimators.base import Base

STREAM = "--stream --chunk-rows 70"
FILES = {
    "all.csv": "--target bought --drop spend --weight w --class-weight balanced",
    "all.tsv": "--target spend --drop bought,w --kind price=scaled",
    "all.ffm": "--class-weight 1=3 --normalize",
    "all.svm": "--linear-only 2,3",
}


@pytest.fixture
def sh(tmp_path, monkeypatch, capsys):
    shell = shell_in(tmp_path, monkeypatch, capsys)
    table, bought, spend, weight = sales()
    weight[70:140] = 0  # a whole chunk that weighs nothing
    table["user"][-1] = 77  # the highest feature comes last
    columns = table | {"bought": bought, "spend": spend, "w": weight}
    write_csv("all.csv", columns)
    write_csv("all.tsv", columns, delimiter="\t")
    rows = handfm.Encoder({"price": "scaled"}).fit_transform(dict(sorted(table.items())))
    handfm.write_libffm("all.ffm", rows, bought == "yes")
    handfm.write_libsvm("all.svm", rows, spend)
    return shell


def assert_same(one, other, tolerance=0.0):
    one, other = handfm.load(one), handfm.load(other)
    assert np.abs(one.coef_).max() > 0.01 and len(one.history_) == len(other.history_)
    for name in ("intercept_", "coef_", "factors_"):
        np.testing.assert_allclose(getattr(one, name), getattr(other, name), 0, tolerance)


@pytest.mark.parametrize("family", ["fm", "ffm", "afm"])
@pytest.mark.parametrize("name", FILES)
def test_unshuffled_streaming_matches_training_in_memory(sh, family, name):
    line = f"train {name} {FILES[name]} --model {family} {QUICK} --no-shuffle --no-early-stopping"
    sh(f"{line} -o whole.npz")
    sh(f"{line} -o streamed.npz {STREAM}")
    assert_same("whole.npz", "streamed.npz", 1e-5)


@pytest.mark.parametrize("name", ["all.csv", "all.ffm"])
def test_streaming_matches_with_a_validation_file_and_after_resuming(sh, name):
    line = f"train {name} {FILES[name]} {QUICK} --no-shuffle --valid {name}"
    sh(f"{line} -o whole.npz")
    sh(f"{line} -o streamed.npz {STREAM}")
    assert_same("whole.npz", "streamed.npz", 1e-5)
    with open(name, "a") as file:
        file.write("Paris,3,20,yes,1,1\n" * 20 if name == "all.csv" else "1 0:2:1 1:40:1\n")
    sh(f"{line} --resume whole.npz -o more.npz")
    sh(f"{line} --resume whole.npz -o more_streamed.npz {STREAM}")
    assert_same("more.npz", "more_streamed.npz", 1e-5)
    assert len(handfm.load("more.npz").coef_) > len(handfm.load("whole.npz").coef_)


def test_the_validation_set_is_bounded_and_independent_of_the_chunks(sh, monkeypatch):
    sizes, split = [], dataset.StreamedDataset.split

    def spy(*args):
        chunks, valid = split(*args)
        sizes.append((sum(len(chunk.y) for chunk in chunks), valid.statistics.n_rows))
        return chunks, valid

    monkeypatch.setattr(dataset.StreamedDataset, "split", spy)
    line = f"train all.ffm {QUICK} --no-shuffle --validation-fraction 0.5 --stream"
    sh(f"{line} --chunk-rows 70 -o a.npz")
    sh(f"{line} --chunk-rows 31 -o b.npz")
    assert_same("a.npz", "b.npz", 1e-5)
    monkeypatch.setattr(dataset, "STREAM_VALIDATION_ROWS", 40)
    sh(f"{line} --chunk-rows 31 -o c.npz")
    assert [sum(pair) for pair in sizes] == [300] * 3
    assert 120 < sizes[0][1] == sizes[1][1] < 180 and 20 < sizes[2][1] < 60


@pytest.mark.parametrize("how", ["", STREAM])
@pytest.mark.parametrize("name", ["all.csv", "all.svm"])
def test_a_killed_run_resumes_to_the_same_model(sh, monkeypatch, name, how):
    line = f"train {name} {FILES[name]} {QUICK} --epochs 6 {how} --checkpoint run.npz"
    sh(f"{line} -o unbroken.npz")
    save = Base.save

    def save_then_die(model, path, **options):
        save(model, path, **options)
        if len(model.history_) == 2:
            raise SystemExit(9)

    with monkeypatch.context() as patch:
        patch.setattr(Base, "save", save_then_die)
        assert sh.run(f"{line} -o resumed.npz").status == 9
    sh(f"{line} --resume run.npz -o resumed.npz")
    assert_same("unbroken.npz", "resumed.npz")
    assert repr(handfm.load("unbroken.npz")) == repr(handfm.load("resumed.npz"))


@pytest.mark.parametrize(
    "command", ["train {} -q --stream --epochs 1 -o n.npz", "predict m.npz {}"]
)
def test_memory_does_not_grow_with_the_file(sh, monkeypatch, command):
    monkeypatch.setattr("handfm.io.sparse_text.BLOCK", 2**13)
    monkeypatch.setattr("handfm.io.sparse_text._SNIFFED", 2**12)
    monkeypatch.setattr(dataset, "STREAM_VALIDATION_ROWS", 0)
    sh(f"train all.ffm {QUICK} -o m.npz")
    peaks = []
    for copies in (5, 5, 40):  # the first run loads the compiled code
        Path("long.ffm").write_text(Path("all.ffm").read_text() * copies)
        output = "-o p.txt" * command.startswith("predict")
        tracemalloc.start()
        sh(f"{command.format('long.ffm')} --chunk-rows 500 {output}")
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[2] < 1.5 * peaks[1]


@pytest.mark.parametrize("name", ["all.ffm", "all.svm"])
def test_chunks_of_a_sparse_file_add_up_to_it(sh, name):
    X, y = (handfm.read_libffm if name == "all.ffm" else handfm.read_libsvm)(name)
    chunks = list(handfm.read_chunks(name, 128))
    assert [len(rows) for rows, _ in chunks] == [128, 128, 44]
    assert np.concatenate([rows.values for rows, _ in chunks]).tolist() == X.values.tolist()
    assert np.concatenate([labels for _, labels in chunks]).tolist() == y.tolist()


def test_chunks_of_a_table_train_the_same_model_as_its_slices(sh):
    table, bought, _, _ = sales()
    from_file, by_hand = (handfm.FFMClassifier(random_state=0) for _ in range(2))
    for start, (X, y) in enumerate(handfm.read_chunks("sales.csv", 100, target="Bought")):
        part = slice(100 * start, 100 * start + 100)
        from_file.partial_fit(X, y)
        by_hand.partial_fit({name: cells[part] for name, cells in table.items()}, bought[part])
    assert start == 2 and from_file.classes_.tolist() == ["no", "yes"]
    np.testing.assert_array_equal(from_file.factors_, by_hand.factors_)
    assert next(handfm.read_chunks("sales.csv"))[1] is None


def test_read_chunks_refuses_what_it_cannot_do(sh):
    for options, expected in (
        ({"target": "y"}, "is for tables"),
        ({"format": "csv"}, "format must be one of"),
        ({"chunk_rows": 0}, "at least 1"),
    ):
        with pytest.raises(ValueError, match=expected):
            handfm.read_chunks("all.ffm", **options)


@pytest.mark.skipif(not os.path.isdir("/dev/fd"), reason="needs a path for a pipe")
def test_read_chunks_detects_the_format_of_a_pipe():
    reader, writer = os.pipe()
    os.write(writer, b"1 0:2:3\n")
    os.close(writer)
    ((X, y),) = handfm.read_chunks(f"/dev/fd/{reader}")
    os.close(reader)
    assert X.fields.tolist() == [0] and X.toarray().tolist() == [[0, 0, 3]] and y.tolist() == [1]
