"""Simulated gait traces of ten people in the Padova file format. They are no evidence about real CSI."""

from dataclasses import replace
from functools import wraps
from itertools import product
from pathlib import Path
from typing import Annotated, Any

from pydantic import Field

from noifi.core.progress import track_progress
from noifi.core.seeds import make_rng
from noifi.data.formats.padova import ANTENNAS, SUBCARRIERS, collect_traces, write_trace
from noifi.data.simulation.meeting_room import GAITS, LINKS, simulate_trace
from noifi.data.source import Source
from noifi.data.windowing.collection import Collection


def download(
    raw: Path,
    recordings: Path,
    *,
    packets: Annotated[int, Field(ge=64, le=100_000)] = 6000,
    room: Annotated[int, Field(ge=0)] = 0,
) -> None:
    """Simulate one trace of `packets` packets per person, link and monitor. `room` is the seed."""
    for (set_number, link), (person, gait) in track_progress(
        list(product(LINKS.items(), GAITS.items())), "simulating"
    ):
        csi = simulate_trace(
            gait, link, room, packets, ANTENNAS, SUBCARRIERS, make_rng(room, set_number, person)
        )
        write_trace(raw, set_number, person, csi)


@wraps(collect_traces)
def preprocess(raw: Path, recordings: Path, **options: Any) -> Collection:
    return replace(collect_traces(raw, raw, **options), simulated=True)


METHOD = Source(download, preprocess)
