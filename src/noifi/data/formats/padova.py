"""Reader and writer for the Padova person-identification traces (SimpleViTFi, section 4.2)."""

import re
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Annotated, Literal

import numpy as np
from pydantic import Field

from noifi.core.errors import NoifiError
from noifi.data.captures.arrays import load_array
from noifi.data.captures.capture import Capture
from noifi.data.dataset import SPLITS
from noifi.data.fetching.local_files import list_visible_files
from noifi.data.recipe import Length, Recipe, Stride
from noifi.data.windowing.collection import Collection, Recording, add_path_to_errors, cut_windows_lazily

Sets = Annotated[Sequence[Literal[1, 2, 3, 4]], Field(min_length=1)]
Segment = Literal["train", "test"]
ANTENNAS = 4
SUBCARRIERS = np.r_[-122:-1, 2:123]
_DATASET_URL = "https://ieee-dataport.org/documents/csi-dataset-wireless-human-sensing-80-mhz-wi-fi-channels"
# p00 is the empty room.
_TRACE_PATTERN = re.compile(r"PI-?(?P<set>[1-4])[a-z]?_(?P<person>p(?!00)\d\d)\.mat")
# Five times the size of the published traces.
_MAX_TRACE_BYTES = 4 * 2**30
_FFT_SIZE = 256
_FIRST_NEGATED_SUBCARRIER = -64
# Fraction of the segment that `validation_from` names used for validation, and again for calibration.
_HELD_OUT_FRACTION = 0.15


def collect_traces(
    raw: Path,
    directory: Path,
    *,
    sets: Sets = (1,),
    signal: Literal["amplitude", "phase"] = "amplitude",
    length: Length = 2000,
    stride: Stride | None = None,
    subcarrier_step: Annotated[int, Field(ge=1, le=60)] = 1,
    train_shares: Sequence[Annotated[float, Field(gt=0, lt=1)]] | None = None,
    validation_from: Segment = "train",
    gap: Annotated[int, Field(ge=1)] | None = None,
) -> Collection:
    """Cut the traces in `directory` into sliding windows (antenna, subcarrier, packet), labelled by person.

    `sets` selects among PI-1 to PI-4, and `subcarrier_step` subsamples the subcarriers. `train_shares` gives
    one fraction per entry of `sets`: it divides each trace into a training segment and a later test segment.
    The validation and calibration splits are taken from the segment `validation_from`, and `gap` packets
    (default `length`) are discarded between splits. Both options apply only with `train_shares`.
    """
    if train_shares and len(train_shares) != len(sets):
        raise NoifiError(
            f"train_shares: expected one fraction per entry of sets={list(sets)}, got {list(train_shares)}"
        )
    traces = find_traces(directory, sets)
    subcarriers = SUBCARRIERS[::subcarrier_step]
    layout = (ANTENNAS, len(subcarriers))
    recipe = Recipe(layout=layout, mode="sliding", length=length, stride=stride, stack_streams=False)

    def iter_recordings() -> Iterator[Recording]:
        for file, trace in traces.items():
            name = file.relative_to(directory).as_posix()
            train_fraction = train_shares[list(map(str, sets)).index(trace["set"])] if train_shares else None
            with add_path_to_errors(file):
                values = (np.abs if signal == "amplitude" else np.angle)(_read_trace(file, subcarriers))
                split_ranges = _compute_split_ranges(
                    len(values), train_fraction, length, validation_from, gap or length
                )
                for split, (start, end) in split_ranges.items():
                    starts, windows = cut_windows_lazily(
                        recipe, Capture("mat", values[start:end], None, subcarriers)
                    )
                    group = f"{name} {split}" if train_fraction else None
                    yield Recording(name, trace["person"], windows, start + starts, split=split, group=group)

    # No recipe is stored: a guard's capture readers cannot reproduce `_read_trace`.
    return Collection(sorted({trace["person"] for trace in traces.values()}), iter_recordings())


def find_traces(directory: Path, sets: Sequence[int]) -> Mapping[Path, re.Match[str]]:
    """Map each trace file of `sets` to its file name match, with the groups `set` and `person`."""
    matches = {
        file: name for file in list_visible_files(directory) if (name := _TRACE_PATTERN.fullmatch(file.name))
    }
    traces = {file: name for file, name in matches.items() if int(name["set"]) in sets}
    if not traces:
        raise NoifiError(
            f"{directory} contains no file like PI-{sets[0]}a/PI{sets[0]}a_p03.mat. "
            "padova-pi requires an IEEE DataPort login: "
            f"download it from {_DATASET_URL}, and extract its PI directories into {directory} "
            "or set `recordings` to their location"
        )
    return traces


def write_trace(directory: Path, set_number: int, person: str, csi: np.ndarray) -> None:
    """Write complex `csi` (packet, antenna, subcarrier) in the published MAT-file format."""
    from scipy.io import savemat

    csi_buffer = np.zeros((len(csi) * ANTENNAS, _FFT_SIZE), np.complex64, order="F")
    csi_buffer[:, SUBCARRIERS] = csi.reshape(len(csi_buffer), -1) * _compute_signs(SUBCARRIERS)
    (directory / f"PI-{set_number}a").mkdir(exist_ok=True)
    savemat(directory / f"PI-{set_number}a" / f"PI{set_number}a_{person}.mat", {"csi_buff": csi_buffer})


def _compute_split_ranges(
    packet_count: int, train_fraction: float | None, length: int, validation_from: Segment, gap: int
) -> dict[str, tuple[int, int]]:
    """Return the packet range `(start, end)` of each split within one trace."""
    if train_fraction is None:
        return {"train": (0, packet_count)}
    boundary = round(train_fraction * packet_count)
    segment_length = boundary if validation_from == "train" else packet_count - boundary
    # Adjacent packets are nearly identical, so each split ends `gap` packets before the next one starts.
    step = max(length, round(_HELD_OUT_FRACTION * segment_length)) + gap
    validation_start = boundary - 2 * step if validation_from == "train" else boundary + gap
    starts = [0, validation_start, validation_start + step, validation_start + 2 * step]
    ends = [start - gap for start in starts[1:]] + [packet_count]
    if segment_length - 2 * step - gap < length:
        raise NoifiError(
            f"train_shares: {segment_length} packets are too few for three splits and their gaps; "
            f"{'increase' if validation_from == 'train' else 'decrease'} the fraction, "
            "or decrease `length` or `gap`"
        )
    if (other_length := packet_count - segment_length) < length:
        raise NoifiError(
            f"train_shares: {train_fraction} leaves a segment of {other_length} packets, "
            f"fewer than length={length}"
        )
    return dict(zip(SPLITS, zip(starts, ends, strict=True), strict=True))


def _read_trace(file: Path, subcarriers: np.ndarray) -> np.ndarray:
    """Return the complex CSI (packet, antenna, subcarrier) in `file`."""
    csi_buffer = load_array(file, "mat", "csi_buff", _MAX_TRACE_BYTES)
    if csi_buffer.shape[1:] != (_FFT_SIZE,):
        raise NoifiError(f"csi_buff has shape {csi_buffer.shape}, expected {_FFT_SIZE} columns")
    is_nonzero = csi_buffer.sum(axis=1) != 0
    if (np.cumsum(~is_nonzero)[is_nonzero] % ANTENNAS).any():
        print(f"warning: {file}: removing all-zero rows, as published, shifts the antenna order mid-trace")
    # Columns are in FFT order, so a signed subcarrier number is also its column index.
    csi_buffer = csi_buffer[:, subcarriers][is_nonzero].astype(np.complex64) * _compute_signs(subcarriers)
    return csi_buffer[: len(csi_buffer) - len(csi_buffer) % ANTENNAS].reshape(-1, ANTENNAS, len(subcarriers))


def _compute_signs(subcarriers: np.ndarray) -> np.ndarray:
    return np.where(subcarriers >= _FIRST_NEGATED_SUBCARRIER, -1, 1).astype(np.float32)
