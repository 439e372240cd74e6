"""Person identification at 80 MHz (Meneghello et al., 2023)."""

from pathlib import Path

from noifi.data.fetching.local_files import write_inventory
from noifi.data.formats.padova import collect_traces, find_traces
from noifi.data.source import Source


def download(raw: Path, recordings: Path) -> None:
    write_inventory(raw, recordings, find_traces(recordings, (1, 2, 3, 4)))


METHOD = Source(download, collect_traces)
