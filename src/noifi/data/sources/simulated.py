"""Simulated CSI of eight activities. It requires no download, and is no evidence about real CSI."""

from collections.abc import Iterator
from pathlib import Path
from typing import Annotated

import numpy as np
from pydantic import Field

from noifi.core.progress import track_progress
from noifi.core.seeds import make_rng
from noifi.data.captures.options import ReadOptions
from noifi.data.captures.read import read_capture
from noifi.data.fetching.local_files import list_visible_files
from noifi.data.recipe import Length, Recipe
from noifi.data.simulation.activities import ACTIVITIES, simulate_activity
from noifi.data.simulation.channel import perturb_static_paths, sample_static_paths, simulate_receiver
from noifi.data.source import Source
from noifi.data.windowing.collection import Collection, Recording, sample_nearest_phases

_READ_OPTIONS = ReadOptions(axes=("packet", "stream", "subcarrier"))


def download(
    raw: Path,
    recordings: Path,
    *,
    recordings_per_class: Annotated[int, Field(ge=4)] = 120,
    antennas: Annotated[int, Field(ge=1, le=8)] = 3,
    subcarriers: Annotated[int, Field(ge=4, le=256)] = 16,
    packets: Length = 64,
    room: Annotated[int, Field(ge=0)] = 0,
) -> None:
    """Simulate recordings and write them as `<activity>/<index>.npy`, complex (packet, antenna, subcarrier).

    Each has between `packets` and 1.25 x `packets` packets. `room` is the simulation seed.
    """
    static_paths = sample_static_paths(make_rng(room, "room"))
    for name, activity in track_progress(ACTIVITIES.items(), "simulating"):
        (raw / name).mkdir()
        for index in range(recordings_per_class):
            generator = make_rng(room, name, index)
            body_paths = simulate_activity(activity, int(packets * generator.uniform(1, 1.25)), generator)
            drifted_paths = perturb_static_paths(static_paths, generator)
            response = drifted_paths.compute_response(antennas, subcarriers) + body_paths.compute_response(
                antennas, subcarriers
            )
            np.save(raw / name / f"{index:04}.npy", simulate_receiver(response, generator))


def preprocess(raw: Path, recordings: Path, *, length: Length = 64) -> Collection:
    """Resample each recording to one window (1, antenna x subcarrier, `length`), with phases."""
    files = list_visible_files(raw)
    packets, antennas, subcarriers = read_capture(files[0], _READ_OPTIONS).amplitude.shape
    recipe = Recipe(layout=(antennas, subcarriers), mode="resample", length=length, recording_packets=packets)

    def iter_recordings() -> Iterator[Recording]:
        for file in files:
            capture = read_capture(file, _READ_OPTIONS)
            starts, windows = recipe.cut_windows(capture)
            phases = sample_nearest_phases(recipe, np.angle(np.load(file)))
            timing = recipe.measure_timing(capture, starts)
            name = file.relative_to(raw).as_posix()
            yield Recording(name, file.parent.name, windows, phases=phases, timing=timing)

    return Collection(list(ACTIVITIES), iter_recordings(), recipe, simulated=True)


METHOD = Source(download, preprocess)
