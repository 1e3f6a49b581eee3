import gzip
import os
import stat

import pytest

from handfm.io.opening import atomic_write, atomic_write_compressed, open_text


@pytest.mark.parametrize("failure", [RuntimeError, KeyboardInterrupt])
def test_a_failed_write_keeps_the_old_file_and_leaves_nothing_else(tmp_path, failure):
    path = tmp_path / "out"
    path.write_bytes(b"old")
    with pytest.raises(failure), atomic_write(path) as file:
        file.write(b"new")
        raise failure
    assert path.read_bytes() == b"old"
    assert os.listdir(tmp_path) == ["out"]


def test_a_missing_folder_is_named(tmp_path):
    with pytest.raises(FileNotFoundError, match="nowhere"), atomic_write(tmp_path / "nowhere/a"):
        pass


@pytest.mark.skipif(os.name != "posix", reason="needs permissions, links and named pipes")
def test_permissions_links_and_pipes_survive(tmp_path):
    plain, new, link, pipe = (tmp_path / name for name in ("plain", "new", "link", "pipe"))
    plain.touch()
    with atomic_write(new):
        pass
    assert new.stat().st_mode == plain.stat().st_mode
    new.chmod(0o600)
    link.symlink_to(new)
    with atomic_write(link) as file:
        file.write(b"through")
    assert link.is_symlink() and new.read_bytes() == b"through"
    assert stat.S_IMODE(new.stat().st_mode) == 0o600
    os.mkfifo(pipe)
    reader = os.open(pipe, os.O_RDONLY | os.O_NONBLOCK)
    with atomic_write(pipe) as file:
        file.write(b"piped")
    assert os.read(reader, 9) == b"piped"
    os.close(reader)


def test_gzip_is_written_by_name_and_read_by_content(tmp_path):
    with atomic_write_compressed(tmp_path / "a.gz") as file:
        file.write(b"a\r\nb\rc")
    assert gzip.decompress((tmp_path / "a.gz").read_bytes()) == b"a\r\nb\rc"
    with open_text((tmp_path / "a.gz").rename(tmp_path / "a"), "utf-8") as file:
        assert file.read() == "a\nb\nc"


@pytest.mark.parametrize(
    ("encoding", "message"), [("utf-8", "line 30001: .*encoding="), ("utf-9", "not a text enc")]
)
def test_encoding_errors_name_the_flag(tmp_path, encoding, message):
    (tmp_path / "a").write_bytes(b"abc\n" * 30_000 + b"caf\xe9\n")
    with pytest.raises(ValueError, match=message), open_text(tmp_path / "a", encoding) as file:
        file.read()
