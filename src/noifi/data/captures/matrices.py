"""Convert arrays and tables to `Packets`, raising `AmbiguousLayoutError` if their layout is ambiguous."""

import json
from dataclasses import replace
from typing import Any

import numpy as np

from noifi.core.errors import NoifiError
from noifi.data.captures.columns import (
    BASE_FFT_SIZE,
    MICROSECONDS_PER_UNIT,
    STANDARD_WIDTHS,
    check_column_order,
    detect_non_csi_columns,
    infer_column_roles,
    is_orientation_ambiguous,
    resolve_form,
    subsample_packets,
)
from noifi.data.captures.options import AmbiguousLayoutError, ReadOptions
from noifi.data.captures.packets import MIN_SUBCARRIERS, Packets
from noifi.data.captures.tables import Table

AXES_EXAMPLE = "such as [packet, subcarrier], [subcarrier, packet] or [packet, stream, subcarrier]"
MAX_STREAMS = 16
MAX_TYPICAL_WIDTH = 512
MAX_PACKET_VALUES = 1 << 16
CHUNK_VALUE_COUNT = 1 << 17
# Larger values would overflow float32 in later arithmetic.
MAX_ABS_VALUE = 1e37


@np.errstate(all="ignore")
def convert_array_to_packets(array: np.ndarray, options: ReadOptions, packets_first: bool) -> Packets:
    """Convert a real or complex `array` with two or more axes to packets of amplitudes.

    `options.axes` gives the axis order. Without it, the order is (packet, [stream,] subcarrier), unless
    `packets_first` is true: then axis 0 is the packet axis and the longest other axis holds the subcarriers.
    """
    if array.dtype.kind not in "iufc":
        raise NoifiError(f"holds values of type {array.dtype!s:.60}, not numbers")
    if not array.size or array.ndim < 2:
        raise NoifiError(f"holds an array of shape {array.shape}, not packets of several subcarriers")
    if array.ndim == 2:
        return convert_table_to_packets(Table(array), options)
    if any(option is not None for option in (options.columns, options.time_column, options.label_column)):
        raise NoifiError(
            f"`columns`, `time_column` and `label_column` require a 2-D array, got shape {array.shape}"
        )
    if options.axes is not None:
        ordered = _reorder_axes(array, options.axes)
    elif packets_first and array[0].size <= MAX_STREAMS * max(array.shape[1:]):
        ordered = np.moveaxis(array, 1 + int(np.argmax(array.shape[1:])), -1)
    elif (
        array.ndim > 3
        or array.shape[1] > min(MAX_STREAMS, array.shape[2])
        or (options.infers_layout and is_orientation_ambiguous(len(array), array.shape[2]))
    ):
        raise _build_axes_error(array.shape)
    else:
        ordered = array
    _check_packet_size(ordered)
    options = resolve_form(subsample_packets(ordered), [], options)
    if options.form != "iq_blocks":
        options = options.model_copy(update={"streams": ordered[0].size // ordered.shape[-1]})
    return _build_packets(ordered, np.arange(ordered[0].size), None, options)


@np.errstate(all="ignore")
def convert_table_to_packets(table: Table, options: ReadOptions) -> Packets:
    """Convert the CSI columns of `table` to packets, with timestamps and labels if `options` names them."""
    table = _orient_table(table, options)
    datetime_columns = [column for column, type in enumerate(table.column_types) if type == "datetime"]
    # Dates without a time of day, which are multiples of 86,400 seconds, are not packet times.
    time_columns = [column for column in datetime_columns if (table.values[:, column].real % 86400).any()][:1]
    if options.time_column is not None:
        time_columns = table.find_columns(options.time_column, "time_column")[:1]
    label_columns = table.find_label_column(options)
    selected_columns = [
        column
        for selector in options.columns or _select_list_column(table) or [":"]
        for column in table.find_columns(selector, "columns")
    ]
    columns = [column for column in selected_columns if column not in time_columns + label_columns]
    if not columns:
        raise NoifiError("columns: no column remains after excluding `time_column` and `label_column`")
    has_list_cells = all(column in table.list_columns for column in columns)
    if options.columns is None and not has_list_cells:
        _reject_non_csi_columns(table, columns, options)
    for column in time_columns if has_list_cells else time_columns + columns:
        if column in table.parse_errors:
            raise NoifiError(f"{table.describe_column(column)}: {table.parse_errors[column]}")
    if has_list_cells:
        if len({table.list_columns[column].shape for column in columns}) > 1:
            raise NoifiError("columns: the selected columns hold lists of different shapes")
        values = np.hstack([table.list_columns[column] for column in columns])
        _check_packet_size(values)
        options = resolve_form(subsample_packets(values), [], options, accepts_iq=True)
        value_indices = np.arange(values[0].size)
    else:
        values = table.values
        options = resolve_form(subsample_packets(values)[:, columns], table.get_names(columns), options)
        value_indices = np.array(columns)
    packets = _build_packets(values, value_indices, table.line_numbers, options)
    times = None
    # A datetime column with missing values is an error only if `time_column` names it.
    if time_columns and (options.time_column is not None or np.isfinite(table.values[:, time_columns]).all()):
        time_unit = "s" if time_columns[0] in datetime_columns else options.time_unit
        times = table.values[:, time_columns[0]].real.astype(float) * MICROSECONDS_PER_UNIT[time_unit]
        _reject_non_finite(~(np.abs(times) < MAX_ABS_VALUE), table.line_numbers)
    labels = table.labels
    if label_columns and labels is None:
        labels = np.array([f"{value.real:g}" for value in table.values[:, label_columns[0]]], object)
    header_note = ", below a header" if table.column_names else ""
    note = f"Read {len(values)} packets of {len(value_indices)} values{header_note}."
    notes = (note, *packets.notes)
    return replace(packets, microseconds=times, sender=table.sender, labels=labels, notes=notes)


def _orient_table(table: Table, options: ReadOptions) -> Table:
    row_count, width = table.values.shape
    if options.axes is None and options.columns is None and width > max(row_count, MAX_TYPICAL_WIDTH):
        raise _build_axes_error((row_count, width))
    ordered = _reorder_axes(table.values, options.axes or ("packet", "subcarrier"))
    if options.axes and options.axes[0] != "packet":
        # pandas writes the row index as a first column with an empty header.
        skipped_count = int(options.skips_pandas_index and table.get_names([0]) == [""])
        for column, parse_error in table.parse_errors.items():
            if column >= skipped_count:
                raise NoifiError(parse_error)
        table = Table(ordered[skipped_count:])
    _check_packet_size(table.values)
    return table


def _reorder_axes(array: np.ndarray, axes: tuple[str, ...]) -> np.ndarray:
    if len(axes) != array.ndim or axes.count("packet") != 1 or axes.count("subcarrier") != 1:
        raise NoifiError(f"axes: list each axis of shape {array.shape}, with `packet` and `subcarrier` once")
    return np.moveaxis(array, (axes.index("packet"), axes.index("subcarrier")), (0, -1))


def _build_axes_error(shape: tuple[int, ...]) -> AmbiguousLayoutError:
    axes = [
        "stream" if size <= MAX_STREAMS else "subcarrier" if size in STANDARD_WIDTHS else "packet"
        for size in shape
    ]
    # `init` applies the advice, and a longest first axis, as in 256 x 50, is as likely to be the packet axis.
    is_unique = axes.count("packet") == axes.count("subcarrier") == 1
    advice = {"axes": axes} if is_unique and (axes[0] == "packet" or shape[0] < max(shape)) else {}
    example = f"which seems to be [{', '.join(axes)}]" if advice else AXES_EXAMPLE
    return AmbiguousLayoutError(
        f"the packet axis of shape {shape} may not be the first axis; set `axes` to the order, {example}",
        advice,
    )


def _select_list_column(table: Table) -> list[int | str]:
    """Return the index of the only list column that can be CSI, or no index if there is none."""
    columns = [column for column, values in table.list_columns.items() if values[0].size >= MIN_SUBCARRIERS]
    if len(columns) > 1:
        raise AmbiguousLayoutError(
            f"{' and '.join(map(table.describe_column, columns))} hold lists; set `columns` to the CSI column"
        )
    return [column for column in columns if table.list_columns[column][0].size >= table.values.shape[1]]


def _reject_non_csi_columns(table: Table, columns: list[int], options: ReadOptions) -> None:
    # If `group` fixes the packet shape and the table has that width, every column is CSI.
    subcarrier_count = len(columns) / options.streams / (1 if options.form in (None, "amplitude") else 2)
    has_expected_width = options.group == f"{options.streams}x1x{subcarrier_count:g}"
    non_csi_columns = {} if has_expected_width else detect_non_csi_columns(table, columns)
    csi_columns = [column for column in columns if column not in non_csi_columns]
    names = table.get_names(csi_columns)
    has_text_header = any(not name.lstrip("-").isdigit() for name in names)
    roles = infer_column_roles(table, non_csi_columns)
    has_packet_attribute = "time_column" in roles or len(columns) < table.values.shape[1]
    has_known_axes = options.axes or has_text_header or has_packet_attribute
    shape = (len(table.values), len(csi_columns))
    if not has_known_axes and options.infers_layout and is_orientation_ambiguous(*shape):
        raise _build_axes_error(shape)
    if not non_csi_columns:
        return check_column_order(names)
    reasons = "; ".join(
        f"{table.describe_column(column)}: {non_csi_columns[column]}"
        for column in sorted(non_csi_columns)[:4]
    )
    runs = np.split(csi_columns, np.flatnonzero(np.diff(csi_columns) != 1) + 1)
    selectors = [f"{run[0]}:{run[-1] + 1}" for run in runs if len(run)]
    advice = _validate_advice(table, options, {"columns": selectors}) if selectors else {}
    example = f", such as {json.dumps(advice['columns'])}" if advice and len(runs) <= 4 else ""
    form = f", `form` to {advice['form']}" if "form" in advice else ""
    if advice:
        check_column_order(names)
    time_advice = f"to {roles['time_column']!r}" if "time_column" in roles else "if there is one"
    raise AmbiguousLayoutError(
        f"not every column looks like CSI. {reasons}. Set `columns` to the CSI columns{example}{form}, "
        f"and `time_column` {time_advice}",
        advice and advice | roles,
    )


def _validate_advice(table: Table, options: ReadOptions, advice: dict[str, Any]) -> dict[str, Any]:
    """Retry the conversion with `advice`; return it with any further options required, or {} on failure."""
    try:
        convert_table_to_packets(table, options.model_copy(update=advice))
    except AmbiguousLayoutError as error:
        return error.suggested_options and _validate_advice(table, options, advice | error.suggested_options)
    except NoifiError:
        return {}
    return advice


def _build_packets(
    values: np.ndarray, value_indices: np.ndarray, line_numbers: np.ndarray | None, options: ReadOptions
) -> Packets:
    """Convert `value_indices` of each flattened packet to float32 amplitudes, in chunks to limit memory."""
    is_iq = options.form in ("iq", "iq_blocks") and not np.iscomplexobj(values)
    values_per_bin = 2 if is_iq else 1
    bin_count, remainder = divmod(len(value_indices), options.streams * values_per_bin)
    if remainder:
        raise NoifiError(
            f"{len(value_indices)} values do not divide into {options.streams} streams"
            f"{' of I/Q pairs' if is_iq else ''}; check `columns`, `streams` and `form`"
        )
    if is_iq and options.form == "iq_blocks":
        value_indices = value_indices.reshape(2, -1).T.ravel()
    notes = ("Computed the magnitude of complex values.",) if is_iq or np.iscomplexobj(values) else ()
    amplitude = np.empty((len(values), options.streams, bin_count), np.float32)
    chunk_size = CHUNK_VALUE_COUNT // values[0].size
    for start in range(0, len(values), chunk_size):
        chunk = values[start : start + chunk_size].reshape(-1, values[0].size)[:, value_indices]
        if is_iq:
            chunk = np.hypot(chunk[:, ::2], chunk[:, 1::2], dtype=float)
        elif np.iscomplexobj(chunk):
            chunk = np.abs(chunk)
        amplitude[start : start + chunk_size] = chunk.reshape(len(chunk), options.streams, bin_count)
    bins = np.arange(bin_count)
    # Only a complete FFT has null bins, near its edges and its centre. Any other inactive bin is a defect
    # of one file, and removing it would make that file's shape differ from the other recordings.
    suspects = (np.abs((bins + 16) % 32 - 16) <= 6) if len(bins) % BASE_FFT_SIZE == 0 else None
    if not -MAX_ABS_VALUE < amplitude.min() <= amplitude.max() < MAX_ABS_VALUE:
        is_null = _clear_null_bins(amplitude, options.subcarriers, line_numbers)
        suspects = is_null if suspects is None else suspects | is_null
    antennas = tuple(range(options.streams))
    return Packets(amplitude[:, :, None], antennas, bins, suspect_mask=suspects, notes=notes)


def _clear_null_bins(
    amplitude: np.ndarray, requested_subcarriers: tuple[int, ...] | None, line_numbers: np.ndarray | None
) -> np.ndarray:
    """Zero the null bins of `amplitude` in place and return their mask.

    In decibels a null bin is -inf or NaN. If `requested_subcarriers` is set, all other bins count as null.
    Raises `NoifiError` for non-finite values in the remaining bins.
    """
    is_invalid = ~((amplitude > -MAX_ABS_VALUE) & (amplitude < MAX_ABS_VALUE))
    if requested_subcarriers is None:
        is_null = is_invalid.mean(axis=(0, 1)) > 0.5
        is_null &= not is_null.all()
    else:
        is_null = ~np.isin(np.arange(amplitude.shape[-1]), requested_subcarriers)
    _reject_non_finite(is_invalid.max(axis=(1, 2), where=~is_null, initial=False), line_numbers)
    amplitude[..., is_null] = 0
    return is_null


def _reject_non_finite(is_invalid: np.ndarray, line_numbers: np.ndarray | None) -> None:
    if is_invalid.any():
        first_index = int(is_invalid.argmax())
        location = f"packet {first_index}" if line_numbers is None else f"line {line_numbers[first_index]}"
        raise NoifiError(f"NaN or infinite values in {is_invalid.sum()} packets, first in {location}")


def _check_packet_size(values: np.ndarray) -> None:
    if values[:1].size > MAX_PACKET_VALUES:
        raise NoifiError(
            f"a packet of {values[0].size} values exceeds the limit of {MAX_PACKET_VALUES}; check `axes`"
        )
