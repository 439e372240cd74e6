"""Heuristics on a table's values and header that detect non-CSI columns, I/Q pairs and transposed axes.

The results are used to reject ambiguous input and to suggest `ReadOptions`.
"""

import re
from collections import Counter
from typing import Any

import numpy as np

from noifi.core.errors import NoifiError
from noifi.data.captures.health import MIN_CONSTANT_TEST_PACKETS
from noifi.data.captures.options import AmbiguousLayoutError, ReadOptions
from noifi.data.captures.tables import Table

TIME_NAME_PATTERN = re.compile(r"time|stamp|^ts?(_|$)", re.IGNORECASE)
LABEL_NAME_PATTERN = re.compile(r"label|class|activity|gesture|target", re.IGNORECASE)
NON_CSI_NAME_PATTERN = re.compile(
    r"time|stamp|rssi|label|class|activity|phase|angle|noise|agc|unnamed", re.IGNORECASE
)
IQ_NAME_PATTERN = re.compile(r"real|imag|(^|[^a-z])(re|im|q)([^a-z]|$)", re.IGNORECASE)
# Non-CSI columns occur at either edge of a table. Checking only the edges avoids false positives.
EDGE_COLUMN_COUNT = 4
BASE_FFT_SIZE = 64
MIN_NULL_BINS = 6
MAX_NEGATIVE_FRACTION = 0.2
OUTLIER_RATIO = 3
SAMPLE_VALUE_COUNT = 1 << 14
# Values per packet of current radios: subcarrier counts times common stream counts.
STANDARD_WIDTHS = (
    {48, 51, 55, 108, 234, 996, 1992}
    | {tones * streams for tones in (52, 56, 64, 114, 128, 242, 256) for streams in (1, 2, 3, 4)}
    | {30, 60, 90, 180, 270}
)
SAMPLE_ROW_COUNT = 128
MIN_PACKETS = 30
MICROSECONDS_PER_UNIT = {"s": 1e6, "ms": 1e3, "us": 1.0, "ns": 1e-3}
TIMESTAMP_REASON = "it is non-decreasing, like timestamps"


def subsample_packets(values: np.ndarray) -> np.ndarray:
    """Return a view of evenly spaced packets (first axis) that is cheap to copy."""
    return values[:: max(min(values.size // SAMPLE_VALUE_COUNT, len(values) // SAMPLE_ROW_COUNT), 1)]


def detect_non_csi_columns(table: Table, columns: list[int]) -> dict[int, str]:
    """Map the index of each of `columns` that appears not to be CSI to the reason."""
    sample = subsample_packets(table.values)
    # A column with only some non-numeric cells is corrupt CSI; the caller reports its parse error.
    non_csi_columns = {
        column: parse_error
        for column, parse_error in table.parse_errors.items()
        if column in columns and np.isnan(sample[:, column]).mean() > 0.5
    }
    non_csi_columns = _detect_non_csi_names(table, columns) | non_csi_columns
    if np.iscomplexobj(sample):
        is_timestamp = _is_increasing(sample.real) & ~sample.imag.any(axis=0)
        return {column: TIMESTAMP_REASON for column in columns if is_timestamp[column]} | non_csi_columns
    null_in_decibels = np.isfinite(sample).mean(axis=0) < 0.5
    sample = np.where(null_in_decibels, 0, sample).astype(float)
    sample = sample[np.isfinite(sample).all(axis=1)]
    # Each heuristic takes values of shape (packet, column) and returns {reason: column mask}.
    for heuristic in _detect_metadata_columns, _detect_non_fft_columns, _detect_label_columns, _detect_phases:
        remaining_columns = [column for column in columns if column not in non_csi_columns]
        if len(sample) and remaining_columns:
            for reason, mask in heuristic(sample[:, remaining_columns]).items():
                non_csi_columns |= {
                    remaining_columns[index]: reason
                    for index in np.flatnonzero(mask & ~null_in_decibels[remaining_columns])
                }
    return non_csi_columns


def _detect_metadata_columns(values: np.ndarray) -> dict[str, np.ndarray]:
    """Detect timestamp and RSSI columns by their value ranges."""
    median_magnitude = np.median(np.abs(values), axis=0)
    is_huge = (median_magnitude > 1000 * np.median(median_magnitude)) & (values.shape[1] % BASE_FFT_SIZE > 0)
    masks = {
        "it exceeds 1000 times the median magnitude, like a timestamp": _restrict_to_edges(is_huge),
        TIMESTAMP_REASON: _restrict_to_edges(_is_increasing(values)),
    }
    if compute_negative_fraction(values) < 0.4:
        masks["it is always negative, like RSSI"] = _restrict_to_edges(values.max(axis=0) < 0)
    return masks


def _detect_non_fft_columns(values: np.ndarray) -> dict[str, np.ndarray]:
    """Detect columns outside a complete FFT.

    Null bins are constant like labels, so the FFT is located by their symmetry around the carrier.
    """
    width = values.shape[1]
    is_constant = _is_near_constant(values)
    extra_count = width % BASE_FFT_SIZE
    values_per_bin = 2 if compute_negative_fraction(values) > MAX_NEGATIVE_FRACTION else 1
    if (
        width < BASE_FFT_SIZE
        or not 0 < extra_count <= 2 * EDGE_COLUMN_COUNT
        or is_constant.sum() < MIN_NULL_BINS * values_per_bin
    ):
        return {}

    def count_asymmetric_nulls(start: int) -> int:
        nulls = is_constant[start : start + width - extra_count].reshape(-1, values_per_bin)
        bins = nulls.min(axis=1)[1:]
        return int((bins != bins[::-1]).sum() + (nulls[:, 0] != nulls[:, -1]).sum())

    indices = np.arange(width) - min(range(extra_count + 1), key=count_asymmetric_nulls)
    return {"it is outside the FFT bins, like a label": (indices < 0) | (indices >= width - extra_count)}


def _detect_label_columns(values: np.ndarray) -> dict[str, np.ndarray]:
    """Detect edge columns that are integer, near-constant, of one sign or discontinuous, unlike the rest."""
    width = values.shape[1]
    if width % BASE_FFT_SIZE == 0:
        return {}
    is_integer = (values == np.rint(values)).all(axis=0)
    masks = {
        "it holds only integers, like a label": _restrict_to_edges(is_integer),
        "it is nearly constant, like a label": _restrict_to_edges(_is_near_constant(values)),
    }
    if len(values) < MIN_CONSTANT_TEST_PACKETS or width <= 2 * EDGE_COLUMN_COUNT:
        return masks
    minimum = values.min(axis=0)
    maximum = values.max(axis=0)
    if ((minimum < 0) & (maximum > 0)).mean() > 0.8:
        is_natural = is_integer & (minimum >= 0)
        masks["it is never negative among signed values, like a label"] = _restrict_to_edges(is_natural)
        masks["it is always negative, like RSSI"] = _restrict_to_edges(maximum < 0)
    elif width not in STANDARD_WIDTHS and not np.any(list(masks.values())):
        masks["it is unlike the adjacent columns, like a label"] = _find_edge_outliers(values) & is_integer
    return masks


def _find_edge_outliers(values: np.ndarray) -> np.ndarray:
    """Mask the edge columns beyond a discontinuity. Adjacent subcarriers are similar and correlated."""
    width = values.shape[1]
    steps = np.abs(np.diff(values, axis=1)).mean(axis=0)
    standardized = np.nan_to_num((values - values.mean(axis=0)) / values.std(axis=0))
    correlations = (standardized[:, 1:] * standardized[:, :-1]).mean(axis=0)
    typical_correlation = np.median(correlations)
    is_uncorrelated = (OUTLIER_RATIO * correlations < typical_correlation) & (typical_correlation > 0.5)
    boundaries = np.flatnonzero(is_uncorrelated | (steps > OUTLIER_RATIO * np.quantile(steps, 0.75))) + 1
    starts = [0, *boundaries[boundaries < EDGE_COLUMN_COUNT]]
    ends = [width, *boundaries[boundaries > width - EDGE_COLUMN_COUNT]]
    spans = [range(start, end) for start in starts for end in ends]
    csi_span = min(spans, key=lambda span: (len(span) not in STANDARD_WIDTHS, len(span)))
    return ~np.isin(np.arange(width), csi_span)


def _detect_phases(values: np.ndarray) -> dict[str, np.ndarray]:
    """Detect phases that make up one half of the columns, and single columns in [-pi, pi]."""
    is_in_range = (values.min(axis=0) < -1) & (np.abs(values).max(axis=0) < 3.15)
    has_amplitudes = compute_negative_fraction(values) < 0.4 and values.max() > 2 * np.pi
    return {
        "it is in [-pi, pi], like a phase": is_in_range & has_amplitudes,
        "it is wrapped or linear across subcarriers, like a phase": _find_phase_half(values),
    }


def _find_phase_half(values: np.ndarray) -> np.ndarray:
    """Mask phases that precede, follow or alternate with equally many amplitudes."""
    indices = np.arange(values.shape[1])
    for mask in (indices < len(indices) / 2, indices % 2 == 0) if len(indices) / 2 in STANDARD_WIDTHS else ():
        if (is_phase := _is_phase(values[:, mask])) != _is_phase(values[:, ~mask]):
            return np.equal(mask, is_phase)
    return np.zeros(len(indices), bool)


def _is_phase(values: np.ndarray) -> bool:
    """Return whether `values` (packet, subcarrier) fill one cycle, or are a ramp, as unwrapped phases are."""
    if np.abs(values).max() < 2 * np.pi + 0.01:
        return bool(np.median(np.ptp(values, axis=0)) > 1.5 * np.pi)
    steps = np.diff(values.mean(axis=0))
    return bool(np.isclose(steps, np.median(steps), rtol=0.9, atol=0).mean() > 0.9 and np.median(steps))


def _is_increasing(values: np.ndarray) -> np.ndarray:
    return (
        (np.diff(values, axis=0) >= 0).all(axis=0)
        & ~_is_near_constant(values)
        & (len(values) >= MIN_CONSTANT_TEST_PACKETS)
    )


def _is_near_constant(values: np.ndarray) -> np.ndarray:
    changes = (values[1:] != values[:-1]).sum(axis=0)
    return (changes <= max(len(values) / 50, 2)) & (len(values) >= MIN_CONSTANT_TEST_PACKETS)


def _restrict_to_edges(mask: np.ndarray) -> np.ndarray:
    """Restrict a column `mask` to the table's edges, omitting an edge in which every column is set.

    A property of an entire edge belongs to the CSI, e.g. integer amplitudes or a disconnected antenna.
    """
    indices = np.arange(len(mask))
    edge_masks = indices < EDGE_COLUMN_COUNT, indices >= len(mask) - EDGE_COLUMN_COUNT
    return mask & np.any([edge_mask & ~mask[edge_mask].all() for edge_mask in edge_masks], axis=0)


def _detect_non_csi_names(table: Table, columns: list[int]) -> dict[int, str]:
    if not table.column_names:
        return {}
    templates = {column: _mask_numbers(table.column_names[column]) for column in columns}
    counts = Counter(templates.values())
    has_series = max(counts.values()) > 2
    return {
        column: "its name does not match the subcarrier columns"
        for column, template in templates.items()
        if NON_CSI_NAME_PATTERN.search(template) or (has_series and counts[template] == 1 and template != "#")
    }


def _mask_numbers(name: str) -> str:
    return re.sub(r"[-+]?\d+(\.\d+)?", "#", name)


def check_column_order(names: list[str]) -> None:
    """Raise `NoifiError` if the numeric suffixes of the column `names` decrease more than once.

    One decrease is FFT order; more indicate that the columns were sorted lexicographically or permuted.
    """
    matches = [re.fullmatch(r"(\D*?)(-?\d+)", name) for name in names]
    numbers = [int(match[2]) for match in matches if match]
    is_single_series = len({match and match[1] for match in matches}) == 1 and len(set(numbers)) == len(names)
    if is_single_series and np.count_nonzero(np.diff(numbers) < 0) > 1:
        raise NoifiError(
            f"the columns are not in the order of their numbers ({', '.join(names[:4])}, ...). "
            'List them in `columns`, or set it to [":"] to keep the file order'
        )


def compute_negative_fraction(values: np.ndarray) -> float:
    """Return the fraction of finite, non-zero `values` that are negative."""
    finite = np.isfinite(values)
    negative_count = int(np.count_nonzero((values < 0) & finite))
    nonzero_count = int(np.count_nonzero((values != 0) & finite))
    return negative_count / max(nonzero_count, 1)


def infer_column_roles(table: Table, non_csi_columns: dict[int, str]) -> dict[str, Any]:
    """Suggest `time_column`, `time_unit` and `label_column` where they can be inferred."""
    roles: dict[str, Any] = {}
    labels: list[int | str] = []
    for column, reason in non_csi_columns.items():
        name = table.column_names[column] if table.column_names else ""
        steps = np.diff(table.values[:, column].real)
        # An unnamed column that increases by 1 is a packet counter.
        is_time = TIME_NAME_PATTERN.search(name) if name else "timestamp" in reason and np.median(steps) != 1
        for unit, microseconds in MICROSECONDS_PER_UNIT.items():
            # Select the unit that gives a packet rate between 1 and 1000 Hz.
            if is_time and (steps >= 0).all() and 1e3 <= steps.mean() * microseconds < 1e6:
                roles = {"time_column": name or column, "time_unit": unit}
        is_label = column in table.parse_errors or ("label" in reason and table.values[0, column].real >= 0)
        if LABEL_NAME_PATTERN.search(name) if table.column_names else is_label:
            labels.append(name or column)
    return roles | ({"label_column": labels[0]} if len(labels) == 1 else {})


def resolve_form(
    sample: np.ndarray, names: list[str], options: ReadOptions, accepts_iq: bool = False
) -> ReadOptions:
    """Raise `AmbiguousLayoutError` if `form` is unset and `sample` or its column `names` are not amplitudes.

    Filtering produces a few negative amplitudes, whereas about half of I/Q values and phases are negative.
    If `accepts_iq` is true, as for the lists that ESP32 firmware prints, interleaved pairs set `form`.
    """
    if options.form is not None or np.iscomplexobj(sample):
        return options
    sample = sample.reshape(len(sample), -1, sample.shape[-1]).astype(float)
    negative_fraction = compute_negative_fraction(sample)
    form = None
    if negative_fraction > MAX_NEGATIVE_FRACTION and not np.isneginf(sample).any():
        evidence = f"{negative_fraction:.0%} of the values are negative"
        form = "amplitude" if negative_fraction > 0.9 else "iq" if _is_interleaved(sample, names) else None
    elif iq_name := next(filter(IQ_NAME_PATTERN.search, names), None):
        evidence = f"a column is named {iq_name!r}"
    elif options.infers_layout and _find_phase_half(sample.reshape(len(sample), -1)).any():
        evidence = "half of the values are wrapped or linear across subcarriers"
    else:
        return options
    if accepts_iq and form == "iq":
        return options.model_copy(update={"form": form})
    raise AmbiguousLayoutError(
        f"{evidence}, so these may be I/Q pairs or phases. Set `form` to `iq` for interleaved pairs, to "
        "`iq_blocks` if a packet's real parts precede its imaginary parts, or to `amplitude` to use the "
        "values unchanged (e.g. decibels)",
        {"form": form} if form else None,
    )


def _is_interleaved(values: np.ndarray, names: list[str]) -> bool:
    """Return whether the signed `values` of shape (packet, stream, value) are interleaved I/Q pairs."""
    # An even number of streams may be rows of real parts and rows of imaginary parts.
    if values.shape[-1] % 2 or values.shape[-1] < 4 or values.shape[1] % 2 == 0:
        return False
    if any(map(IQ_NAME_PATTERN.search, names)):
        return _mask_numbers(names[0]) != _mask_numbers(names[1])
    # Interleaved I/Q values differ less at lag 2 than at lag 1. Phases and separate I and Q blocks do not.
    lag1_difference, lag2_difference = (
        np.median(np.abs(values[..., lag:] - values[..., :-lag]).mean(axis=0)) for lag in (1, 2)
    )
    return bool(lag2_difference < (1.25 if (values == np.rint(values)).all() else 0.8) * lag1_difference)


def is_orientation_ambiguous(row_count: int, width: int) -> bool:
    """Return whether `row_count`, the size of the first axis, could be the subcarrier count."""
    is_too_wide = width > max(row_count, BASE_FFT_SIZE) and width not in STANDARD_WIDTHS
    return width >= MIN_PACKETS and (row_count in STANDARD_WIDTHS or is_too_wide)
