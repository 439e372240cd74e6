"""Reconstruction of the source recordings of published, overlapping windows."""

from collections.abc import Iterator, Sequence

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import breadth_first_order, connected_components

_MIN_COMMON_PACKETS = 10


def recover_recordings(windows: Sequence[np.ndarray]) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Yield the window indices and start packets of each recording, in time order.

    `windows` are arrays (packet, channel). Two windows are linked if they have at least `_MIN_COMMON_PACKETS`
    distinct packets in common, and each connected component is one recording.
    """
    packet_hashes = np.stack([_hash_packets(window) for window in windows])
    packet_ids = np.unique(packet_hashes, return_inverse=True)[1].ravel()
    window_indices = np.repeat(np.arange(len(packet_hashes)), packet_hashes.shape[1])
    incidence = (sparse.csr_array((np.ones(packet_hashes.size), (window_indices, packet_ids))) > 0).astype(
        np.int32
    )
    adjacency = incidence @ incidence.T >= _MIN_COMMON_PACKETS
    _, component_labels = connected_components(adjacency, directed=False)
    starts = np.zeros(len(packet_hashes), dtype=int)
    for root in np.unique(component_labels, return_index=True)[1]:
        members, predecessors = breadth_first_order(adjacency, root, directed=False)
        for window in members[1:]:
            neighbour = predecessors[window]
            _, neighbour_offsets, window_offsets = np.intersect1d(
                packet_hashes[neighbour], packet_hashes[window], return_indices=True
            )
            starts[window] = starts[neighbour] + int(np.median(neighbour_offsets - window_offsets))
        members = members[np.argsort(starts[members], kind="stable")]
        yield members, starts[members] - starts[members[0]]


def _hash_packets(window: np.ndarray) -> np.ndarray:
    return np.array([hash(packet.tobytes()) for packet in np.asarray(window)])
