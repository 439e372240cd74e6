"""Score sets of windows. Every metric is computed from the resulting tables.

A score table is the sets' records with a `score` column. `evaluation.results` lists the roles.
"""

from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from noifi.compute.batches import iter_batch_slices
from noifi.compute.device import to_tensor
from noifi.core.progress import track_progress
from noifi.data.dataset import Split
from noifi.detectors.contract import Detector
from noifi.experiment.inference_cache import ForwardCache
from noifi.experiment.window_sets import WindowSet, get_timing

if TYPE_CHECKING:
    from noifi.guard.guard import Guard
    from noifi.guard.monitor import StreamVerdict
    from noifi.guard.verdict import Verdict


@torch.no_grad()
def score_sets(
    detectors: Mapping[str, Detector], window_sets: Iterable[WindowSet], seed: int
) -> dict[str, pd.DataFrame]:
    """Return each detector's score table. Detectors take a batch in turn, and share its forward passes."""
    if not detectors:
        return {}
    tables: dict[str, list[pd.DataFrame]] = {name: [] for name in detectors}
    cache = ForwardCache(detectors.values())
    max_passes = max(detector.passes for detector in detectors.values())
    draw_specs = {detector.draws for detector in detectors.values()}
    for records, windows, _ in track_progress(window_sets, "score"):
        scores: dict[str, list[Tensor]] = {name: [] for name in detectors}
        for batch_slice in iter_batch_slices(windows, max_passes):
            batch = windows[batch_slice]
            draws = {spec: to_tensor(spec.sample_for_windows(batch, seed)) for spec in draw_specs}
            with cache.share_passes():
                for name, detector in detectors.items():
                    scores[name].append(detector.score(to_tensor(batch), draws[detector.draws]))
        for name, batch_scores in scores.items():
            tables[name].append(records.assign(score=torch.cat(batch_scores).cpu().numpy()))
    return {name: concatenate_tables(set_tables) for name, set_tables in tables.items()}


def check_sets(guard: "Guard", window_sets: Iterable[WindowSet], seed: int) -> pd.DataFrame:
    """Return the exported guard's score table, which also has `status`, `label` and `passes_models`."""
    tables = []
    for records, windows, timing in track_progress(window_sets, "check"):
        verdict = guard.check_canonical_windows(windows, seed, timing)
        tables.append(_add_verdict_columns(records, guard, verdict))
    return concatenate_tables(tables)


def scan_split(guard: "Guard", split: Split, seed: int) -> "StreamVerdict":
    """Return the verdict that `noifi scan` gives on the recordings of `split`: one stream, in order."""
    new_packet_fractions = np.ones(len(split))
    if split.starts is not None:
        spans = split.windows.shape[-1] if split.packet_counts is None else split.packet_counts[1:]
        is_same_recording = split.recordings[1:] == split.recordings[:-1]
        # A published data set may repeat a window, but the monitor requires a positive fraction.
        new_packet_counts = np.maximum(1, np.diff(split.starts))
        new_packet_fractions[1:] = np.where(is_same_recording, np.minimum(1, new_packet_counts / spans), 1)
    monitor = guard.create_monitor()
    return monitor.check_canonical_windows(split.windows, seed, get_timing(split), new_packet_fractions)


def build_scan_table(guard: "Guard", split: Split, seed: int) -> pd.DataFrame:
    """Return the score table of `scan_split`, as the benign noise type `clean`."""
    records = pd.DataFrame({"role": "benign", "name": "clean", "window": np.arange(len(split))})
    return _add_verdict_columns(records, guard, scan_split(guard, split, seed))


def _add_verdict_columns(records: pd.DataFrame, guard: "Guard", verdict: "Verdict") -> pd.DataFrame:
    """`passes_models` is whether the window would be trusted if there were no input checks."""
    thresholds = guard.thresholds
    fails_models = thresholds.is_flagged(verdict.score) | thresholds.is_disputed(verdict.disagreement_margin)
    return records.assign(
        score=verdict.score, status=verdict.status, label=verdict.label, passes_models=~fails_models
    )


def concatenate_tables(tables: Iterable[pd.DataFrame]) -> pd.DataFrame:
    non_empty = [table for table in tables if len(table)]
    return pd.concat(non_empty, ignore_index=True) if non_empty else pd.DataFrame(columns=["role"])
