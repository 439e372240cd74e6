"""WiAR's height and distance experiments: Intel 5300, 16 activities (Guo et al., 2017)."""

from collections.abc import Iterator
from pathlib import Path
from typing import Literal

import numpy as np

from noifi.data.captures.intel import IntelPhaseDecoder
from noifi.data.captures.read import read_capture
from noifi.data.fetching.digests import Digest
from noifi.data.fetching.local_files import list_visible_files
from noifi.data.fetching.published import download_repository
from noifi.data.recipe import Length, Recipe
from noifi.data.source import Source
from noifi.data.windowing.collection import Collection, Recording, add_path_to_errors, sample_nearest_phases
from noifi.data.windowing.holdout import Names, hold_out_groups

CLASSES = (
    "horizontal arm wave",
    "high arm wave",
    "two hands wave",
    "high throw",
    "draw x",
    "draw tick",
    "toss paper",
    "forward kick",
    "side kick",
    "bend",
    "hand clap",
    "walk",
    "phone call",
    "drink water",
    "sit down",
    "squat",
)
_FILE_PATTERNS = (
    "distance_factor_activity_data/[136]_alldata/csi_a*.dat",
    *(f"height_factor_activity_data/{height}_rawdata/csi_a*.dat" for height in (60, 90, 120)),
)


def download(
    raw: Path,
    recordings: Path,
    *,
    url: str = "https://github.com/linteresa/WiAR.git",
    commit: str = "d61c1a277a1f2107fb47b92db9e399d85f15a143",
    digest: Digest | None = "sha256:85c0373736775d9f3c16c5d348cdcaf0d8ddf9fc98e40e34c5b47fb06282946e",
) -> None:
    download_repository("wiar", raw, recordings, url, commit, _FILE_PATTERNS, digest)


def preprocess(
    raw: Path,
    recordings: Path,
    *,
    length: Length = 256,
    signal: Literal["amplitude", "phase"] = "amplitude",
    hold_out: Names = (),
) -> Collection:
    """Resample each recording's `signal` to one window (1, 90, `length`).

    `hold_out` lists the heights or distances that form the test split, such as `height-60`.
    """
    recipe = Recipe(layout=(3, 30), mode="resample", length=length, packet_rate=30, recording_packets=300)
    files = {file.relative_to(raw).as_posix(): file for file in list_visible_files(raw)}

    def iter_recordings() -> Iterator[Recording]:
        for name, file in files.items():
            with add_path_to_errors(file):
                activity = CLASSES[int(file.name.removeprefix("csi_a").partition("_")[0]) - 1]
                # This decoder returns phases in [0, 2 pi] in the `amplitude` field.
                shifted_phases = read_capture(file, decoders={"intel": IntelPhaseDecoder}).amplitude
                phases = sample_nearest_phases(recipe, shifted_phases)
                if signal == "phase":
                    yield Recording(name, activity, phases)
                else:
                    capture = read_capture(file)
                    starts, windows = recipe.cut_windows(capture)
                    timing = recipe.measure_timing(capture, starts)
                    yield Recording(name, activity, windows, phases=phases - np.pi, timing=timing)

    # A guard reads only amplitudes from captures, so no recipe is stored for phase windows.
    collection = Collection(
        CLASSES, iter_recordings(), recipe if signal == "amplitude" else None, recipe.antennas
    )
    return hold_out_groups(collection, {name: _parse_group(name) for name in files}, hold_out)


def _parse_group(name: str) -> dict[str, str]:
    """Return the group of recording `name`, such as `height-60`. Only the varied factor is known."""
    factor, level = (directory.partition("_")[0] for directory in name.split("/")[:2])
    return {factor: f"{factor}-{level}"}


METHOD = Source(download, preprocess)
