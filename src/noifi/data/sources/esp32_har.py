"""ESP32-S2 amplitudes of one person moving between two chairs (Matey-Sanz et al., 2023)."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Annotated, Literal

import numpy as np
from pydantic import Field

from noifi.core.errors import NoifiError
from noifi.data.fetching.digests import Digest
from noifi.data.fetching.published import download_repository
from noifi.data.source import Source
from noifi.data.windowing.collection import REPLACEMENT_TEST, Collection, Recording, add_path_to_errors

_DIRECTORY = "01_DATA/03_COLLECTED-DATASET/03_WINDOWED"
Session = Literal["D1", "D2", "D3", "D4"]
_MOVEMENTS = ("seated", "standing up", "walking", "turn", "sitting down")
CLASSES = [f"{movement} {device}" for movement in _MOVEMENTS for device in ("rx", "tx")]


def download(
    raw: Path,
    recordings: Path,
    *,
    url: str = "https://github.com/GeoTecINIT/stability-csi-har.git",
    commit: str = "2b0dbdfa851ccdf96eccac3880ece30f24cb217a",
    digest: Digest | None = "sha256:28f6b65f331beffd7520d77c2dedeac64a84dcdb03d3daff0ff28b569c4c0903",
) -> None:
    download_repository("esp32-har", raw, recordings, url, commit, [f"{_DIRECTORY}/D[1-4]/e*.npy"], digest)


def preprocess(
    raw: Path,
    recordings: Path,
    *,
    test_on: Session = "D1",
    train_on: Annotated[Sequence[Session], Field(min_length=1)] = ("D1",),
) -> Collection:
    """Load the published windows (1, subcarrier, packet), which overlap by 50%.

    Session `test_on` provides the test split, and the sessions `train_on` provide the other three. D2, D3 and
    D4 were recorded 10, 30 and 90 minutes after D1.
    """

    def read_session(session: str, split: str) -> Iterator[Recording]:
        files = sorted((raw / _DIRECTORY / session).glob("*-x.npy"))
        if not files:
            raise NoifiError(f"{raw / _DIRECTORY / session} contains no recording (*-x.npy)")
        for file in files:
            name = file.name.removesuffix("-x.npy")
            with add_path_to_errors(file):
                windows = np.load(file)[:, None]
                labels = [
                    label.lower().replace("_", " ") for label in np.load(file.with_name(f"{name}-y.npy"))
                ]
            starts = np.arange(len(windows)) * (windows.shape[-1] // 2)
            # Each walking direction has only six of the ten classes, so stratify by direction.
            direction = name.partition("_")[2]
            yield Recording(f"{session}/{name}", labels, windows, starts, split=split, stratum=direction)

    training_recordings = [
        recording for session in sorted(set(train_on)) for recording in read_session(session, "train")
    ]
    if test_on in train_on:
        return Collection(CLASSES, training_recordings)
    return Collection(
        CLASSES,
        [*training_recordings, *read_session(test_on, REPLACEMENT_TEST)],
        held_out=f"session ({test_on} held out)",
    )


METHOD = Source(download, preprocess)
