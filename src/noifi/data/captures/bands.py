"""Subcarrier indices of WiFi frames, and detection of the band that a packet occupies in a wider channel.

A receiver that monitors 80 MHz also captures 20 and 40 MHz frames. Their remaining FFT bins hold noise,
and the null bins of any frame can hold invalid values far above the signal level.
"""

from collections.abc import Iterator
from functools import cache

import numpy as np

from noifi.data.captures.packets import iter_index_groups

BINS_PER_BLOCK = 64
"""The number of FFT bins in a 20 MHz block."""
LEGACY_TONES = np.r_[-26:0, 1:27]
"""The 802.11a/g subcarrier indices."""
TONES = {
    1: np.r_[-28:0, 1:29],
    2: np.r_[-58:-1, 2:59],
    4: np.r_[-122:-1, 2:123],
    8: np.r_[-250:-129, -126:-5, 6:127, 130:251],
}
"""The 802.11n/ac subcarrier indices, by the number of 20 MHz blocks."""
HE_TONES = {
    1: TONES[4],
    2: np.r_[-244:-2, 3:245],
    4: np.r_[-500:-2, 3:501],
    8: np.r_[-1012:-514, -509:-11, 12:510, 515:1013],
}
"""The 802.11ax (high efficiency, HE) subcarrier indices, by the number of 20 MHz blocks."""
# Relative to the strongest block, empty blocks of the sample captures are < 0.07, and faded ones > 0.2.
MIN_OCCUPIED_AMPLITUDE_RATIO = 0.12
# Bins below this fraction of the amplitude of occupied reference bins count as null.
MAX_NULL_AMPLITUDE_RATIO = 0.25


def split_by_occupied_band(
    amplitude: np.ndarray, ignored_tones: tuple[int, ...]
) -> Iterator[tuple[np.ndarray, np.ndarray, str]]:
    """Group packets by occupied band, and yield each group's packet indices, subcarriers and band name.

    Args:
        amplitude: Amplitudes with axes (packet, stream, bin in FFT order).
        ignored_tones: Subcarriers that may hold invalid values, and are excluded from the detection.
    """
    bin_count = amplitude.shape[-1]
    block_count = bin_count // BINS_PER_BLOCK
    levels = (amplitude @ _build_averaging_matrix(bin_count, ignored_tones)).sum(axis=1)
    inner_level, legacy_edge_level, ht_edge_level = np.split(levels, 3, axis=1)
    is_occupied = inner_level >= MIN_OCCUPIED_AMPLITUDE_RATIO * inner_level.max(axis=1, keepdims=True)
    lowest_block = is_occupied.argmax(axis=1)
    highest_block = block_count - 1 - is_occupied[:, ::-1].argmax(axis=1)
    is_within_40_mhz = lowest_block // 2 == highest_block // 2
    band_widths = np.where(lowest_block == highest_block, 1, np.where(is_within_40_mhz, 2, 4))
    first_blocks = lowest_block // band_widths * band_widths
    # Legacy frames, including duplicated ones, do not use the 802.11n edge subcarriers of any block.
    ht_edge_sum = (ht_edge_level * is_occupied).sum(axis=1)
    legacy_edge_sum = (legacy_edge_level * is_occupied).sum(axis=1)
    is_legacy = ht_edge_sum < MAX_NULL_AMPLITUDE_RATIO * legacy_edge_sum
    for indices in iter_index_groups(first_blocks, band_widths, is_legacy):
        first_block = int(first_blocks[indices[0]])
        band_width = int(band_widths[indices[0]])
        block_centres = _compute_block_centres(bin_count)[first_block : first_block + band_width]
        band_centre = int(block_centres.mean())
        if is_legacy[indices[0]]:
            tones = (block_centres[:, None] + LEGACY_TONES).ravel()
        else:
            tones = band_centre + TONES[band_width]
        yield indices, tones, f"{20 * band_width} MHz" + (f" at {band_centre:+}" if band_centre else "")


def _compute_block_centres(bin_count: int) -> np.ndarray:
    return np.arange(BINS_PER_BLOCK // 2, bin_count, BINS_PER_BLOCK) - bin_count // 2


@cache
def _build_averaging_matrix(bin_count: int, ignored_tones: tuple[int, ...]) -> np.ndarray:
    """Return a (bin, 3 * block) matrix whose columns average three regions of each 20 MHz block.

    By distance from the block centre, the regions are the inner subcarriers (4 to 24), the outermost
    legacy subcarriers (25 and 26), and the edge subcarriers that 802.11n adds (27 and 28).
    """
    weights = np.zeros((bin_count, 3, bin_count // BINS_PER_BLOCK), np.float32)
    for block_index, centre in enumerate(_compute_block_centres(bin_count)):
        for region_index, distances in enumerate((np.r_[4:25], np.r_[25:27], np.r_[27:29])):
            tones = np.setdiff1d(centre + np.r_[-distances, distances], ignored_tones)
            if region_index and bin_count > BINS_PER_BLOCK:
                # The outer edge of a wide channel is null in every frame.
                tones = tones[np.abs(tones) < bin_count // 2 - 8]
            weights[tones, region_index, block_index] = 1 / len(tones)
    return weights.reshape(bin_count, -1)
