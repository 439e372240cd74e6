"""Speech Commands v0.02: 35 spoken words (Warden, 2018)."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np

from noifi.data.fetching.digests import Digest
from noifi.data.fetching.published import download_file
from noifi.data.formats.speech import compute_log_mel, read_wav
from noifi.data.recipe import Length
from noifi.data.source import Source
from noifi.data.windowing.collection import Collection, Recording, add_path_to_errors

_ARCHIVE = "speech_commands_v0.02.tar.gz"
_CLIP_PATTERN = "*/*_nohash_*.wav"
_SPLIT_LISTS = {"validation": "validation_list.txt", "test": "testing_list.txt"}
_SAMPLE_RATE = 16000


def download(
    raw: Path,
    recordings: Path,
    *,
    url: str = f"https://storage.googleapis.com/download.tensorflow.org/data/{_ARCHIVE}",
    digest: Digest | None = "sha256:af14739ee7dc311471de98f5f9d2c9191b18aedfe957f4a6ff791c709868ff58",
) -> None:
    download_file(
        "speech-commands", raw, recordings, url, _ARCHIVE, [_CLIP_PATTERN, *_SPLIT_LISTS.values()], digest
    )


def preprocess(raw: Path, recordings: Path, *, bands: Length = 64, frames: Length = 81) -> Collection:
    """Convert each clip, padded to one second, to a log-mel window (1, `bands`, `frames`)."""
    clips = sorted(file.relative_to(raw).as_posix() for file in raw.glob(_CLIP_PATTERN))
    published_splits = {
        clip: split
        for split, name in _SPLIT_LISTS.items()
        for clip in (raw / name).read_text("utf-8").split()
    }

    def iter_recordings() -> Iterator[Recording]:
        for clip in clips:
            with add_path_to_errors(raw / clip):
                samples = read_wav(raw / clip, _SAMPLE_RATE)[:_SAMPLE_RATE]
                window = compute_log_mel(
                    np.pad(samples, (0, _SAMPLE_RATE - len(samples))), _SAMPLE_RATE, bands, frames
                )[None]
            word, name = clip.split("/")
            split = published_splits.get(clip, "train")
            # The published splits are speaker-disjoint, so the calibration split must be too.
            speaker = name.partition("_")[0] if split == "train" else None
            yield Recording(clip, word, [window], split=split, group=speaker)

    return Collection(sorted({clip.partition("/")[0] for clip in clips}), iter_recordings())


METHOD = Source(download, preprocess)
