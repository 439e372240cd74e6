"""Read access to a preprocessed dataset directory.

The directory contains `<split>.npy` (unscaled float32 with axes window, stream, subcarrier, packet),
`<split>.csv` (one row per window: `label`, `recording`, `start`, `independent` and, for windows cut from
captures, `packet_count` and `duration`) and `dataset.json`. For complex CSI it also contains
`<split>-phases.npy`.
"""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

SPLITS = ("train", "validation", "calibration", "test")
UNENROLLED = "unenrolled"
"""Optional fifth split, for people who belong to no class. Their label is `NO_CLASS`."""
NO_CLASS = -1


@dataclass(frozen=True)
class Split:
    """Windows (window, stream, subcarrier, packet) of one split, with per-window metadata."""

    windows: np.ndarray
    labels: np.ndarray
    recordings: np.ndarray
    """Source recording of each window: the resampling unit for confidence intervals."""
    independent: np.ndarray
    """Boolean mask of a non-overlapping subset of the windows. Calibration uses only this subset."""
    phases: np.ndarray | None = None
    """Phase of the nearest packet for each entry of `windows`, in radians (float16)."""
    starts: np.ndarray | None = None
    """Index of each window's first packet in its recording."""
    packet_counts: np.ndarray | None = None
    """As in `WindowTiming`, like `durations`. Both are None if the windows were not cut from captures."""
    durations: np.ndarray | None = None

    def __len__(self) -> int:
        return len(self.windows)

    def take(self, indices: np.ndarray) -> "Split":
        """Return the subset of windows at `indices`."""
        arrays = {name: array[indices] for name, array in vars(self).items() if array is not None}
        return Split(**arrays)


@dataclass(frozen=True)
class Dataset:
    """Metadata of a preprocessed dataset, and loaders for its splits."""

    directory: Path
    name: str
    classes: list[str]
    shape: tuple[int, int, int]
    antennas: int
    """Number of antennas whose subcarriers are stacked along the subcarrier axis."""
    simulated: bool
    recipe: dict[str, Any] | None
    """Serialized `Recipe`, or None if the windows were not cut from captures."""
    split_by: str = "recording"
    """Split criterion, printed after "split by": `time`, `person (s3 held out)`, ..."""

    @classmethod
    def open(cls, directory: Path) -> "Dataset":
        """Read `dataset.json` from `directory`. No windows are loaded."""
        metadata = json.loads((directory / "dataset.json").read_text(encoding="utf-8"))
        return cls(directory=directory, **{**metadata, "shape": tuple(metadata["shape"])})

    def split(self, name: str) -> Split:
        """Load split `name`. The windows are memory-mapped, so a dataset may be larger than RAM."""
        # The small install imports this module for `SPLITS`, and has no pandas.
        import pandas as pd

        table = pd.read_csv(self.directory / f"{name}.csv", dtype={"recording": str}, keep_default_na=False)
        windows = np.load(self.directory / f"{name}.npy", mmap_mode="r")
        labels, recordings, independent = (
            table[key].to_numpy() for key in ("label", "recording", "independent")
        )
        phases_path = self.directory / f"{name}-phases.npy"
        phases = np.load(phases_path, mmap_mode="r") if phases_path.exists() else None
        packet_counts, durations = (
            table[key].to_numpy(float) if key in table else None for key in ("packet_count", "duration")
        )
        starts = table["start"].to_numpy()
        return Split(windows, labels, recordings, independent, phases, starts, packet_counts, durations)

    def load_unenrolled(self) -> Split | None:
        """Load the split of people who belong to no class, or return None if there is none."""
        return self.split(UNENROLLED) if (self.directory / f"{UNENROLLED}.csv").exists() else None
