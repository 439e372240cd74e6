"""The Free Spoken Digit Dataset: a small substitute for the NoiFi paper's speech dataset."""

from collections.abc import Iterator
from pathlib import Path

from noifi.data.fetching.digests import Digest
from noifi.data.fetching.local_files import list_visible_files
from noifi.data.fetching.published import download_repository
from noifi.data.formats.speech import compute_log_mel, read_wav
from noifi.data.recipe import Length
from noifi.data.source import Source
from noifi.data.windowing.collection import Collection, Recording, add_path_to_errors

_SAMPLE_RATE = 8000
_TEST_REPETITIONS = range(5)


def download(
    raw: Path,
    recordings: Path,
    *,
    url: str = "https://github.com/Jakobovski/free-spoken-digit-dataset.git",
    commit: str = "26eb9aaf76e81b692f806f9140c2d2777410d7a1",
    digest: Digest | None = "sha256:04e1baae96c6a26e39c623f2b01d0182ddae627ba0ac02a3cdc17ba2af99fd9b",
) -> None:
    download_repository("fsdd", raw, recordings, url, commit, ["recordings/*.wav"], digest)


def preprocess(raw: Path, recordings: Path, *, bands: Length = 40, frames: Length = 48) -> Collection:
    """Convert each clip to a log-mel window (1, `bands`, `frames`). Repetitions 0 to 4 are the test split.

    The frames span the clip. Zero padding would add exact silence, in which any perturbation is detectable.
    """

    def iter_recordings() -> Iterator[Recording]:
        for file in list_visible_files(raw):
            with add_path_to_errors(file):
                digit, _, repetition = file.stem.split("_")
                split = "test" if int(repetition) in _TEST_REPETITIONS else "train"
                window = compute_log_mel(read_wav(file, _SAMPLE_RATE), _SAMPLE_RATE, bands, frames)[None]
            yield Recording(file.name, digit, [window], split=split)

    return Collection([str(digit) for digit in range(10)], iter_recordings())


METHOD = Source(download, preprocess)
