"""The command line among pipes, full disks and signals. None of them may corrupt a result."""

import gzip
import io
import os
import signal
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest
from commands import QUICK, sales, shell_in, snapshot, write_csv

import handfm
from handfm.cli.console import Terminated
from handfm.estimators.base import Base
from handfm.storage import archive

TRAIN = f"train sales.csv --target bought {QUICK} -o m.npz"
PREDICT = [sys.executable, "-m", "handfm", "predict", "m.npz", "-", "--backend", "numpy"]
posix = pytest.mark.skipif(os.name != "posix", reason="needs signals, limits and pipes")
needs_full_disk = pytest.mark.skipif(not os.path.exists("/dev/full"), reason="needs /dev/full")


@pytest.fixture
def sh(tmp_path, monkeypatch, capsys):
    return shell_in(tmp_path, monkeypatch, capsys)


def test_stdin_is_read_as_a_file_is_and_leaves_no_copy(sh, monkeypatch, tmp_path):
    def piped(data):
        monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(data)))

    sh(TRAIN)
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))  # where `refusal` would see a copy
    data = Path("sales.csv").read_bytes()
    piped(gzip.compress(data))
    assert sh("predict m.npz -").out == sh("predict m.npz sales.csv").out
    piped(data + b"Oslo,1,cheap,no\n")
    assert "stdin, line 302" in sh.refusal("predict m.npz -")


def test_a_file_that_the_shell_opened_for_stdin_is_an_input(sh, monkeypatch):
    sh(TRAIN)
    with open("sales.csv") as file:
        monkeypatch.setattr(sys, "stdin", file)
        assert "also reads it" in sh.refusal("predict m.npz - -o sales.csv")


@posix
def test_a_closed_pipe_gives_no_error_message(sh):
    sh(TRAIN)
    reader, writer = os.pipe()
    os.close(reader)
    data = Path("sales.csv").read_bytes()
    done = subprocess.run(PREDICT, input=data, stdout=writer, stderr=subprocess.PIPE)
    os.close(writer)
    assert (done.returncode, done.stderr) == (141, b"")


@posix
def test_unbuffered_output_that_is_cut_short_is_a_failure(sh, monkeypatch):
    import resource

    sh(TRAIN)
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    with io.TextIOWrapper(io.FileIO("p.txt", "w"), write_through=True) as out:  # as `python -u`
        monkeypatch.setattr(sys, "stdout", out)
        resource.setrlimit(resource.RLIMIT_FSIZE, (2000, limits[1]))
        try:
            status = sh.run("predict m.npz sales.csv --backend numpy").status
        finally:
            resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert status == 1 and os.path.getsize("p.txt") == 2000


@pytest.mark.parametrize(
    ("name", "state"),
    [
        ("stdout", None),
        ("stderr", None),
        ("stderr", "closed"),
        pytest.param("stderr", "full", marks=needs_full_disk),
    ],
)
def test_a_lost_stream_does_not_change_the_model(sh, monkeypatch, name, state):
    sh(TRAIN)
    expected = sh("predict m.npz sales.csv").out
    os.remove("m.npz")
    with open("/dev/full" if state == "full" else os.devnull, "w") as stream:
        if state == "closed":
            stream.close()
        with monkeypatch.context() as patch:
            patch.setattr(sys, name, state and stream)
            sh(TRAIN.replace("-q ", ""))
    assert sh("predict m.npz sales.csv").out == expected


@posix
@pytest.mark.parametrize(("number", "status"), [(signal.SIGINT, 130), (signal.SIGTERM, 143)])
@pytest.mark.parametrize("more", ["", "--checkpoint run.npz"], ids=["last save", "checkpoint"])
def test_signals_during_every_save_leave_the_model_and_nothing_else(
    sh, monkeypatch, request, number, status, more
):
    before = signal.signal(signal.SIGINT, signal.default_int_handler)  # a runner may ignore it
    request.addfinalizer(lambda: signal.signal(signal.SIGINT, before))
    write = archive.write

    def interrupted(*args):
        signal.raise_signal(number)
        write(*args)

    monkeypatch.setattr(archive, "write", interrupted)
    assert sh.run(f"{TRAIN} {more}").status == status
    assert sorted(map(str, snapshot())) == ["m.npz", "sales.csv"]
    assert len(handfm.load("m.npz").history_) == (1 if more else 3)


@pytest.mark.parametrize("more", ["", "--resume m.npz"])
def test_a_stopped_run_is_saved_beside_a_finished_model(sh, monkeypatch, more):
    sh(TRAIN)
    finished, save = Path("m.npz").read_bytes(), Base.save

    def stop_at_the_checkpoint(model, path, **options):
        if path == "run.npz":
            raise Terminated
        save(model, path, **options)

    monkeypatch.setattr(Base, "save", stop_at_the_checkpoint)
    for name in ("m.interrupted-1.npz", "m.interrupted-2.npz"):
        result = sh.run(f"{TRAIN} --checkpoint run.npz {more}")
        assert result.status == 143 and name in result.err and handfm.load(name).history_
    assert Path("m.npz").read_bytes() == finished


def test_a_model_can_replace_the_one_that_it_continues(sh):
    sh(TRAIN)
    write_csv("today.csv", sales(seed=1)[0] | {"bought": sales(seed=1)[1]})
    for output in ("other.npz", "m.npz"):
        sh(f"train today.csv {QUICK} --resume m.npz -o {output}")
    assert sh("predict m.npz sales.csv") == sh("predict other.npz sales.csv")


def test_training_goes_on_when_its_checkpoint_cannot_be_replaced(sh, monkeypatch):
    sh(TRAIN.replace("m.npz", "plain.npz"))
    replace = os.replace

    def as_on_windows(source, target):
        if target.endswith("run.npz"):
            raise PermissionError(13, "Access is denied", source)
        replace(source, target)

    monkeypatch.setattr(os, "replace", as_on_windows)
    (said,) = sh(f"{TRAIN} --checkpoint run.npz").err.splitlines()
    assert "run.npz: Access is denied. Training goes on" in said
    assert sh("predict m.npz sales.csv") == sh("predict plain.npz sales.csv")


def test_a_sampler_writes_checkpoints_in_proportion_to_its_run(sh, monkeypatch):
    draws, write = [], archive.write

    def counted(file, header, arrays):
        draws.append(len(header.get("draws", [])))
        write(file, header, arrays)

    monkeypatch.setattr(archive, "write", counted)
    sh(f"{TRAIN} --solver gibbs --epochs 60 --checkpoint run.npz")
    *checkpoints, model = draws
    assert model > 20 and len(checkpoints) > 4 and sum(checkpoints) < 2 * 60


def test_every_command_escapes_control_characters(sh):
    control = "\x1b[2J\x9b\u202e"
    table, bought, _, _ = sales()
    table = {control + name: [f"{control}{c}" for c in table[name]] for name in ("city", "user")}
    write_csv("sales.csv", table | {"bought": [control + y for y in bought]})
    for line in (
        TRAIN.replace("-q ", ""),
        "explain m.npz sales.csv",
        "explain m.npz sales.csv --by-field",
        "convert sales.csv --target bought --save-vocabulary v.json",
        "evaluate m.npz sales.csv",
        "evaluate m.npz sales.csv --target absent",
    ):
        said = "".join(sh.run(line)[1:])
        assert r"\x1b[2J" in said and not set(said) & set("\x1b\x9b\u202e")
