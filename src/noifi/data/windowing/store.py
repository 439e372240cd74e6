"""Writer for the directory format that `noifi.data.dataset.Dataset` reads."""

import hashlib
import tempfile
from collections.abc import Sequence
from itertools import repeat
from pathlib import Path
from statistics import mode
from typing import IO

import numpy as np
import pandas as pd

from noifi.core.errors import NoifiError
from noifi.core.files import write_directory_atomically, write_json
from noifi.core.progress import track_progress
from noifi.data.dataset import NO_CLASS, SPLITS, UNENROLLED
from noifi.data.windowing.collection import Collection, Recording, print_excluded
from noifi.data.windowing.splits import MIN_WINDOWS_FOR_ONE_PERCENT, assign_splits, describe_split

_COLUMNS = ["offset", "recording", "label", "start", "span", "split", "group", "stratum"]
_TIMING_COLUMNS = ["packet_count", "duration"]


def store_windows(name: str, collection: Collection, output_directory: Path, split_seed: int) -> None:
    """Validate, deduplicate and split `collection`, and write it atomically to `output_directory`.

    `name` is the dataset name, and `split_seed` seeds the split. Prints the window counts per class and
    split.
    """
    classes = list(collection.classes)
    recipe = collection.recipe
    # Splits can be assigned only after all windows are read, so spool the windows to disk.
    with (
        write_directory_atomically(output_directory) as temporary_directory,
        tempfile.TemporaryFile(dir=temporary_directory) as file,
    ):
        spool = _Spool(file, classes)
        for recording in track_progress(collection.recordings, "cutting windows"):
            spool.add(recording)
        print_excluded("duplicate recordings", spool.duplicates)
        print_excluded("constant windows", spool.constant)
        print_excluded("recordings without a labelled window", spool.empty)
        if not spool.records:
            raise NoifiError(f"{name}: the recordings contain no usable window")
        unsplit_table = pd.DataFrame(spool.records, columns=[*_COLUMNS, *_TIMING_COLUMNS])
        table = assign_splits(unsplit_table, classes, split_seed, collection.held_out)
        split_by = collection.held_out or describe_split(table, (unsplit_table["split"] == "test").any())
        timing_columns = _TIMING_COLUMNS if table["packet_count"].notna().any() else []
        for split, members in table.groupby("split"):
            spool.export_arrays(members["offset"], "<f4", temporary_directory / f"{split}.npy")
            if spool.has_phases:
                spool.export_arrays(
                    members["offset"] + spool.window_bytes, "<f2", temporary_directory / f"{split}-phases.npy"
                )
            split_table = members[["label", "recording", "start", "independent", *timing_columns]]
            split_table.to_csv(
                temporary_directory / f"{split}.csv",
                index=False,
                na_rep="nan",
                lineterminator="\n",
                errors="backslashreplace",
            )
        metadata = {
            "name": name,
            "classes": classes,
            "shape": spool.shape,
            "antennas": recipe.antennas if recipe else collection.antennas,
            "simulated": collection.simulated,
            "recipe": recipe.model_dump(mode="json") if recipe else None,
            "split_by": split_by,
        }
        write_json(temporary_directory / "dataset.json", metadata)
    print(f"{name}: {len(table)} windows of {' x '.join(map(str, spool.shape))}, split by {split_by}")
    _print_counts(classes, table)


def _print_counts(classes: Sequence[str], table: pd.DataFrame) -> None:
    enrolled = table[table["split"] != UNENROLLED]
    counts = pd.crosstab(enrolled["label"], enrolled["split"])[list(SPLITS)].set_axis(list(classes))
    totals = enrolled.groupby("split").agg(windows=("start", "size"), recordings=("recording", "nunique"))
    print(pd.concat([counts, totals.T.add_prefix("all ", axis=0)]).rename_axis(columns=None).to_string())
    if len(table) > len(enrolled):
        print(f"Unenrolled: {len(table) - len(enrolled)} windows")
    independent_count = int(table.loc[table["split"] == "calibration", "independent"].sum())
    print(
        f"Smallest attainable false alarm rate: {1 / (independent_count + 1):.2%}, "
        f"from {independent_count} non-overlapping calibration windows"
    )
    if independent_count < MIN_WINDOWS_FOR_ONE_PERCENT:
        print(
            f"A false alarm rate of 1% requires {MIN_WINDOWS_FOR_ONE_PERCENT}: "
            "add recordings or use shorter sliding windows"
        )


class _Spool:
    """Temporary file of validated, deduplicated windows, each followed by its phases."""

    def __init__(self, file: IO[bytes], classes: list[str]) -> None:
        self.shape: tuple[int, ...] = ()
        self.has_phases = False
        self.records: list[tuple[object, ...]] = []
        self.duplicates: list[str] = []
        self.constant: list[str] = []
        self.empty: list[str] = []
        self._file = file
        self._class_indices = {name: index for index, name in enumerate(classes)}
        self._originals: dict[bytes, tuple[str, list[int]]] = {}

    @property
    def window_bytes(self) -> int:
        return 4 * int(np.prod(self.shape))

    def add(self, recording: Recording) -> None:
        name = recording.name
        labels = self._encode_labels(recording)
        if not labels:
            self.empty.append(name)
            return
        split_fields = (recording.split, recording.group or name, recording.stratum or str(mode(labels)))
        digest = hashlib.sha256()
        records = []
        phases = repeat(None, len(labels)) if recording.phases is None else recording.phases
        timings = (
            np.full((len(labels), 2), np.nan) if recording.timing is None else np.transpose(recording.timing)
        )
        for window, phase, start, label, timing in zip(
            recording.windows, phases, recording.starts, labels, timings, strict=True
        ):
            window = self._validate_window(window, phase, name)
            if window.min() == window.max():
                self.constant.append(f"{name} at packet {start}")
                continue
            span = recording.span or window.shape[-1]
            records.append((self._file.tell(), name, label, int(start), span, *split_fields, *timing))
            digest.update(window.data)
            self._file.write(window.data)
            if phase is not None:
                self._file.write(np.ascontiguousarray(phase, dtype="<f2").data)
        if not records:
            return
        original, original_labels = self._originals.setdefault(digest.digest(), (name, labels))
        if original == name:
            self.records += records
        else:
            suffix = " (different class)" if labels != original_labels else ""
            self.duplicates.append(f"{name} = {original}{suffix}")

    def export_arrays(self, offsets: pd.Series, dtype: str, target: Path) -> None:
        """Write the arrays at the byte `offsets` of the spool to the .npy file `target`."""
        header = {"descr": dtype, "fortran_order": False, "shape": (len(offsets), *self.shape)}
        size = np.dtype(dtype).itemsize * int(np.prod(self.shape))
        with target.open("wb") as file:
            np.lib.format.write_array_header_1_0(file, header)
            for offset in offsets:
                self._file.seek(offset)
                file.write(self._file.read(size))

    def _encode_labels(self, recording: Recording) -> list[int]:
        if recording.split == UNENROLLED:
            return [NO_CLASS] * len(recording.starts)
        names = (
            [recording.labels] * len(recording.starts)
            if isinstance(recording.labels, str)
            else recording.labels
        )
        if unknown := [name for name in names if name not in self._class_indices]:
            raise NoifiError(
                f"{recording.name}: unknown class {unknown[0]!r} (allowed: {', '.join(self._class_indices)})"
            )
        return [self._class_indices[name] for name in names]

    def _validate_window(self, window: np.ndarray, phase: np.ndarray | None, name: str) -> np.ndarray:
        window = np.ascontiguousarray(window, dtype="<f4")
        if not self.shape:
            self.shape = window.shape
            self.has_phases = phase is not None
        if window.shape != self.shape:
            raise NoifiError(f"{name}: window shape {window.shape} differs from earlier shape {self.shape}")
        if getattr(phase, "shape", None) != (self.shape if self.has_phases else None):
            raise NoifiError(
                f"{name}: `phases` must match the window shape in all recordings, or be None in all"
            )
        if not np.isfinite(window).all():
            raise NoifiError(f"{name} contains NaN or infinite values")
        return window
