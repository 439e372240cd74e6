import pytest

from noifi.core.files import write_bytes, write_directory_atomically


def write_file(path):
    write_bytes(path, b"new")


def write_directory(path):
    with write_directory_atomically(path) as temporary_directory:
        (temporary_directory / "part").write_bytes(b"new")


def make_stale_directory(parent, name):
    (parent / name).mkdir()
    (parent / name / "old").write_bytes(b"old")


@pytest.mark.parametrize("write", [write_file, write_directory])
def test_write_deletes_only_stale_temporary_directories_of_same_path(tmp_path, write):
    # As an unescaped glob pattern, `a[1]` would match `a1` and not itself.
    unrelated_names = {".a1.0123abcd.partial", ".a[1].csv.0123abcd.partial", ".a[1].mine.partial"}
    for name in ".a[1].0123abcd.partial", ".a[1].4567cdef.partial", *unrelated_names:
        make_stale_directory(tmp_path, name)

    write(tmp_path / "a[1]")

    assert {entry.name for entry in tmp_path.iterdir()} == {"a[1]", *unrelated_names}


def test_directory_replacement_is_atomic(tmp_path):
    make_stale_directory(tmp_path, "out")

    with (
        pytest.raises(KeyboardInterrupt),
        write_directory_atomically(tmp_path / "out") as temporary_directory,
    ):
        (temporary_directory / "part").write_bytes(b"new")
        raise KeyboardInterrupt
    assert sorted(entry.name for entry in tmp_path.rglob("*")) == ["old", "out"]

    write_directory(tmp_path / "out")
    assert sorted(entry.name for entry in tmp_path.rglob("*")) == ["out", "part"]
