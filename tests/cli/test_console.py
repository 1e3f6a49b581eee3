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


def test_every_command_escapes_control_characters(sh):
    control = "\x1b[2J\x9b\u202e"
    table, bought, _, _ = sales()
    table = {control + name: [f"{control}{c}" for c in table[name]] for name in ("city", "user")}
    write_csv("sales.csv", table | {"bought": [control + y for y in bought]})
    for line in (
        TRAIN.replace("-q ", ""),
        "explain m.npz sales.csv",
        "explain m.npz sales.csv --by-field",
        "convert sales.csv --target bought",
        "evaluate m.npz sales.csv --target absent",
    ):
        said = "".join(sh.run(line)[1:])
        assert r"\x1b[2J" in said and not set(said) & set("\x1b\x9b\u202e")
