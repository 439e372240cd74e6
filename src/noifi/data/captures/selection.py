"""Select the packet group, antennas and subcarriers of a recording."""

from collections import Counter
from dataclasses import replace

import numpy as np

from noifi.core.errors import NoifiError
from noifi.data.captures.capture import Capture
from noifi.data.captures.health import detect_invalid_bins, detect_invalid_bins_legacy, format_number_ranges
from noifi.data.captures.options import ReadOptions
from noifi.data.captures.packets import (
    DROP_ALL_ZERO,
    DROP_OTHER_GROUP,
    DROP_OTHER_SENDER,
    GroupKey,
    Packets,
    merge_batches,
)

MAX_LISTED_GROUPS = 6
ANTENNA_WARNING = "The receive antennas vary. Set the read option `merge_antennas=true` to keep all packets."


class Clock:
    """Converts successive batches of timestamps to seconds since the first packet.

    A backward step, as after a device restart, counts as a gap of the same size. If `wraps` is true,
    timestamps are taken modulo 2**32.
    """

    def __init__(self, wraps: bool) -> None:
        self.wraps = wraps
        self.last_timestamp: float | None = None
        self.elapsed_microseconds = 0.0

    def convert_timestamps(self, microseconds: np.ndarray) -> np.ndarray:
        """Return the elapsed seconds for each timestamp in `microseconds` and advance the clock."""
        timestamps = microseconds.astype(np.float64)
        previous_timestamp = timestamps[0] if self.last_timestamp is None else self.last_timestamp
        intervals = timestamps - np.append(previous_timestamp, timestamps[:-1])
        if self.wraps:
            intervals -= np.rint(intervals / 2**32) * 2**32
        elapsed = self.elapsed_microseconds + np.abs(intervals).cumsum()
        self.last_timestamp = timestamps[-1]
        self.elapsed_microseconds = elapsed[-1]
        return elapsed / 1e6


def is_selectable(packets: Packets, options: ReadOptions) -> bool:
    """Return whether `packets` has the sender, group, antennas and subcarriers that `options` requires."""
    return (
        options.sender in (None, packets.sender)
        and options.group in (None, packets.group)
        and set(options.antennas or ()) <= set(packets.antennas)
        and (options.subcarriers is None or set(options.subcarriers) <= set(packets.subcarriers.tolist()))
    )


def get_drop_reason(packets: Packets, selected_sender: str | None) -> str:
    """Return the `Capture.dropped` key for `packets`, which are outside the selected group."""
    return DROP_OTHER_GROUP if packets.sender == selected_sender else DROP_OTHER_SENDER


def select_packets(format: str, batches: list[Packets], options: ReadOptions, clock: Clock) -> Capture:
    """Return the largest packet group in `batches` that matches `options`, without all-zero packets.

    `clock` converts the group's timestamps. Raises `NoifiError` if no group matches.
    """
    groups = {(packets.sender, packets.group): packets for packets in merge_batches(batches)}
    group_sizes = Counter({key: len(packets.amplitude) for key, packets in groups.items()})
    matching_keys = [key for key, _ in group_sizes.most_common() if is_selectable(groups[key], options)]
    antenna_sets = {packets.antennas for packets in groups.values()} | {tuple(sorted(options.antennas or ()))}
    has_varying_antennas = format == "intel" and len(set(map(len, antenna_sets))) < len(antenna_sets)
    warnings = [ANTENNA_WARNING] if has_varying_antennas else []
    if not matching_keys:
        message = f"no packets have {_describe_criteria(options)}; found {_describe_groups(group_sizes)}"
        raise NoifiError(". ".join([message, *warnings]))
    sender, group = matching_keys[0]
    packets = groups.pop(matching_keys[0])
    dropped: Counter[str] = Counter()
    for key, other_packets in groups.items():
        dropped[get_drop_reason(other_packets, sender)] += group_sizes[key]
    decisions = list(packets.notes)
    if groups:
        del group_sizes[sender, group]
        decisions.append(f"Kept {_describe_group(sender, group)}. Left out {_describe_groups(group_sizes)}.")

    packets = _select_channels(packets, options, decisions, warnings)
    labels = packets.labels
    amplitude = packets.amplitude.reshape(len(packets.amplitude), -1, len(packets.subcarriers))
    times = None if packets.microseconds is None else clock.convert_timestamps(packets.microseconds)
    # Testing one channel first usually avoids a pass over all values.
    if not amplitude[:, 0, 0].all():
        is_nonzero = amplitude.any(axis=(1, 2))
        if not is_nonzero.all():
            dropped[DROP_ALL_ZERO] = int((~is_nonzero).sum())
            amplitude = amplitude[is_nonzero]
            times = None if times is None else times[is_nonzero]
            labels = None if labels is None else labels[is_nonzero]
    return Capture(
        format,
        amplitude,
        times,
        packets.subcarriers,
        dict(dropped),
        decisions,
        warnings,
        antennas=packets.antennas,
        sender=sender,
        group=group,
        labels=labels,
    )


def _select_channels(
    packets: Packets, options: ReadOptions, decisions: list[str], warnings: list[str]
) -> Packets:
    """Apply `options.antennas` and `options.subcarriers`, appending to `decisions` and `warnings`.

    If `options.subcarriers` is unset, the invalid subcarriers are removed.
    """
    amplitude = packets.amplitude
    antennas = packets.antennas
    subcarriers = packets.subcarriers
    if options.antennas is not None:
        antenna_indices = [antennas.index(antenna) for antenna in options.antennas]
        amplitude = _select_indices(amplitude, antenna_indices, axis=1)
        antennas = options.antennas
    if options.detects_varying_invalid_bins:
        is_invalid = detect_invalid_bins(amplitude, packets.suspect_mask)
    else:
        is_invalid = detect_invalid_bins_legacy(amplitude, packets.suspect_mask)
    if options.subcarriers is not None:
        index_by_number = {number: index for index, number in enumerate(subcarriers.tolist())}
        indices = [index_by_number[number] for number in options.subcarriers]
        amplitude = _select_indices(amplitude, indices, axis=-1)
        subcarriers = subcarriers[indices]
        is_invalid = is_invalid[indices]
        if is_invalid.any():
            ranges = format_number_ranges(subcarriers[is_invalid])
            warnings.append(f"Null or invalid subcarriers, kept because `subcarriers` lists them: {ranges}.")
    elif is_invalid.any() and not is_invalid.all():
        decisions.append(
            f"Removed null and invalid subcarriers: {format_number_ranges(subcarriers[is_invalid])}."
        )
        amplitude = amplitude.compress(~is_invalid, axis=-1)
        subcarriers = subcarriers[~is_invalid]
    return replace(packets, amplitude=amplitude, antennas=antennas, subcarriers=subcarriers)


def _select_indices(amplitude: np.ndarray, indices: list[int], axis: int) -> np.ndarray:
    """Take `indices` along `axis`. An identity selection, which is typical of a recipe, makes no copy."""
    return amplitude if indices == list(range(amplitude.shape[axis])) else amplitude.take(indices, axis)


def _describe_criteria(options: ReadOptions) -> str:
    criteria = options.model_dump(include={"sender", "group", "antennas"}, exclude_none=True)
    if options.subcarriers:
        criteria["subcarriers"] = format_number_ranges(np.array(options.subcarriers))
    return " and ".join(f"{name} {value}" for name, value in criteria.items())


def _describe_group(sender: str | None, group: str) -> str:
    return f"group '{group}'" + (f" from {sender}" if sender else "")


def _describe_groups(group_sizes: Counter[GroupKey]) -> str:
    descriptions = [
        f"{size} of {_describe_group(*key)}" for key, size in group_sizes.most_common(MAX_LISTED_GROUPS)
    ]
    if len(group_sizes) > MAX_LISTED_GROUPS:
        descriptions.append(f"and {len(group_sizes) - MAX_LISTED_GROUPS} more groups")
    return "; ".join(descriptions)
