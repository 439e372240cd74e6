"""ESP32 recordings of 22 people performing five activities, 20 s each (Sensors 25(19):6220, 2025)."""

from collections.abc import Iterator, Mapping
from pathlib import Path
from statistics import mode
from typing import Literal

import numpy as np

from noifi.core.errors import NoifiError
from noifi.data.captures.capture import Capture
from noifi.data.fetching.digests import Digest
from noifi.data.fetching.published import download_repository
from noifi.data.recipe import Length, Recipe
from noifi.data.source import Source
from noifi.data.windowing.collection import Collection, Recording, add_path_to_errors, sample_nearest_phases
from noifi.data.windowing.holdout import Names, exclude_unenrolled, hold_out_groups

ACTIVITIES = {"FA": "fall", "GU": "get-up", "LD": "lie-down", "SD": "sit-down", "WA": "walk"}
_DIRECTORY = "Datasets/RAW"
_FILE_PATTERN = "*/s*/csi_data_*.txt"
_FFT_SIZE = 64
_NULL_BINS = slice(27, 38)
# Bins 0 and 1 are invalid, and subcarriers -12 to -1 are often lost when a row is truncated.
_SUBCARRIERS = np.r_[-26:-12, 2:27]
_MAX_INSERTED_BYTES = 24
_CARRIAGE_RETURN = 13
_LINE_FEED = 10
_SECONDS_PER_DAY = 86_400


def download(
    raw: Path,
    recordings: Path,
    *,
    url: str = "https://github.com/AlbanyArmenta0711/Embedded_WiFi_Sensing.git",
    commit: str = "e2785adeca5023749381a7e7e1d920bcd7d61899",
    digest: Digest | None = "sha256:9cff818330fd6f3937c4ac8eae98bd6f67ae218e74f5c7a265a56e45aab6eb62",
) -> None:
    patterns = [f"{_DIRECTORY}/{_FILE_PATTERN}"]
    download_repository("esp32-people", raw, recordings, url, commit, patterns, digest, ".tar.bz2")


def preprocess(
    raw: Path,
    recordings: Path,
    *,
    label: Literal["person", "activity"] = "person",
    length: Length = 128,
    hold_out: Names = (),
    unenrolled: Names = (),
) -> Collection:
    """Resample each recording to one window (1, 39, `length`), with `label` as the class.

    `hold_out` lists people, activities or days for the test split. `unenrolled` lists classes to exclude.
    """
    recipe = Recipe(layout=(1, len(_SUBCARRIERS)), mode="resample", length=length)
    groups = _find_groups(raw / _DIRECTORY)

    def iter_recordings() -> Iterator[Recording]:
        for name, recording_groups in groups.items():
            with add_path_to_errors(raw / _DIRECTORY / name):
                csi = _read_repaired_csi(raw / _DIRECTORY / name)[:, None]
                _, windows = recipe.cut_windows(Capture("csv", np.abs(csi), None, _SUBCARRIERS))
            yield Recording(
                name, recording_groups[label], windows, phases=sample_nearest_phases(recipe, np.angle(csi))
            )

    # Sort by length first, so that s2 precedes s10.
    classes = sorted(
        {recording_groups[label] for recording_groups in groups.values()}, key=lambda name: (len(name), name)
    )
    # No recipe is stored: a guard's capture readers cannot reproduce the byte repair.
    return exclude_unenrolled(
        hold_out_groups(Collection(classes, iter_recordings()), groups, hold_out), unenrolled
    )


def _find_groups(directory: Path) -> Mapping[str, Mapping[str, str]]:
    """Map each recording to its `person`, `activity` and `day` groups.

    A person's main day is the UTC date with the most recordings of that person. No session crosses midnight.
    """
    metadata = {}
    for file in sorted(directory.glob(_FILE_PATTERN), key=Path.as_posix):
        with add_path_to_errors(file):
            date = int(file.stem.removeprefix("csi_data_")) // _SECONDS_PER_DAY
            metadata[file.relative_to(directory).as_posix()] = (
                file.parent.name,
                ACTIVITIES[file.parts[-3]],
                date,
            )
    main_days = {
        person: mode(day for subject, _, day in metadata.values() if subject == person)
        for person in {entry[0] for entry in metadata.values()}
    }
    return {
        name: {
            "person": person,
            "activity": activity,
            "day": "main-day" if date == main_days[person] else "other-day",
        }
        for name, (person, activity, date) in metadata.items()
    }


def _read_repaired_csi(file: Path) -> np.ndarray:
    """Return the complex CSI (packet, subcarrier) in `file`, after undoing a newline conversion.

    The bytes were transmitted in text mode: a carriage return was inserted before each line feed, and the row
    was truncated to its original length. This misaligns most packets unless the inserted bytes are removed.
    """
    packet_bytes = np.loadtxt(file, np.int64, delimiter=",", ndmin=2)[:, 1:].astype(np.int8)
    if packet_bytes.shape[1] != 2 * _FFT_SIZE:
        raise NoifiError(
            f"a row has {packet_bytes.shape[1]} values after the timestamp, expected {2 * _FFT_SIZE}"
        )
    inserted = (packet_bytes == _CARRIAGE_RETURN) & (np.roll(packet_bytes, -1, axis=1) == _LINE_FEED)
    inserted[:, -1] = False
    repaired = np.take_along_axis(packet_bytes, inserted.argsort(axis=1, kind="stable"), axis=1).astype(
        np.float32
    )
    # The ESP32 stores the imaginary part first. In FFT order, a subcarrier number is also its index.
    csi = repaired[:, 1::2] + 1j * repaired[:, ::2]
    is_valid = (inserted.sum(axis=1) <= _MAX_INSERTED_BYTES) & ~csi[:, _NULL_BINS].any(axis=1)
    return csi[is_valid][:, _SUBCARRIERS]


METHOD = Source(download, preprocess)
