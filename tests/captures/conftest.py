import pytest

from noifi.data.captures.options import ReadOptions
from noifi.data.captures.read import read_capture


@pytest.fixture
def read_content(tmp_path):
    """Return a function that writes bytes or text to a file without a suffix and reads it as a capture."""

    def write_and_read(content, **options):
        path = tmp_path / "recording"
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return read_capture(path, ReadOptions(**options))

    return write_and_read
