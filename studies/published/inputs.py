"""A saved guard's verdicts on out-of-distribution input and under drift, and its false alerts."""

import re
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

import numpy as np
import pandas as pd

from noifi import Guard, Verdict
from noifi.commands.alerts import AlertRule
from noifi.core.seeds import make_rng
from noifi.data.dataset import Dataset, Split
from noifi.experiment.scoring import scan_split
from noifi.guard.monitor import DRIFTED
from noifi.guard.verdict import STATUSES
from noifi.noise import NOISE_FUNCTIONS, add_benign_noise

RATE_FACTOR = 4
ALERT_RULES = ("1/1", "2/3", "3/5")


def build_status_table(
    guard: Path, windows: Path, split: str = "test", other_rooms: Sequence[Path] = (), seed: int = 0
) -> pd.DataFrame:
    """Return one row per input type: whether it is benign, and the fraction of its windows per status.

    The inputs are transformations of `split` in the directory `windows`, and the same split of each
    directory in `other_rooms`, which holds a data set from another environment.
    """
    loaded_guard = Guard.load(guard)
    rng = make_rng(seed, "input kinds")
    dataset = Dataset.open(windows)
    clean_windows = np.array(dataset.split(split).windows)
    benign_inputs = _generate_benign_inputs(clean_windows, dataset.antennas, rng)
    ood_inputs = _generate_ood_inputs(clean_windows, other_rooms, split, rng)
    records = []
    for is_benign, inputs in (True, benign_inputs), (False, ood_inputs):
        for input_type, input_windows in inputs:
            verdict = loaded_guard.check_canonical_windows(
                np.ascontiguousarray(input_windows, np.float32), seed
            )
            records.append({"kind": input_type, "benign": is_benign, **_compute_status_fractions(verdict)})
    return pd.DataFrame(records)


def build_drift_table(guards: Mapping[int, Path], sessions: Mapping[str, Path]) -> pd.DataFrame:
    """Return the fraction of wrong labels that a new monitor trusts, per seed and session, and in total.

    `guards` maps each seed to its saved guard. The test split of each directory in `sessions` is one stream.
    """
    tables = []
    for seed, guard in guards.items():
        loaded_guard = Guard.load(guard)
        for session, windows in sessions.items():
            stream = _load_stream(windows)
            verdict = scan_split(loaded_guard, stream, seed)
            columns = {"is_wrong": verdict.label != stream.labels, "status": verdict.status}
            tables.append(pd.DataFrame({"session": session, "seed": str(seed), **columns}))
    table = pd.concat(tables)
    groups = [*table.groupby(["session", "seed"]), (("all", "all"), table)]
    return pd.DataFrame(
        [{"session": session, "seed": seed, **_summarize_drift(group)} for (session, seed), group in groups]
    )


def count_stream_alerts(guard: Path, windows: Path, seed: int = 0) -> dict[str, int]:
    """Return the monitor's alert counts on the test split of `windows`, as one benign stream."""
    verdict = scan_split(Guard.load(guard), _load_stream(windows), seed)
    return {
        "n": len(verdict.status),
        "drift_alerts": int(verdict.drift_alert.sum()),
        "dispute_alerts": int(verdict.dispute_alert.sum()),
    }


def measure_alerts(guard: Path, windows: Path, seconds: float, seed: int = 0) -> pd.DataFrame:
    """Return the false alerts of all kinds that `noifi watch` raises per hour, for each of `ALERT_RULES`.

    The input is the non-overlapping windows of the test split in time order, each `seconds` long.
    """
    stream = _load_stream(windows)
    stream = stream.take(np.flatnonzero(stream.independent))
    verdict = scan_split(Guard.load(guard), stream, seed)
    table = pd.DataFrame({"rule": list(ALERT_RULES)}).assign(
        adversarial_alerts=[
            sum(map(AlertRule(rule).update, verdict.adversarial.tolist())) for rule in ALERT_RULES
        ],
        dispute_alerts=verdict.dispute_alert.sum(),
        drift_alerts=verdict.drift_alert.sum(),
    )
    hours = len(stream) * seconds / 3600
    return table.assign(
        n=len(stream), hours=hours, alerts_an_hour=table.filter(like="_alerts").sum(axis=1) / hours
    )


def _load_stream(windows: Path) -> Split:
    """Return the test split of the directory `windows` in time order."""
    test = Dataset.open(windows).split("test")
    return test.take(np.argsort(list(map(_get_time_key, test.recordings)), kind="stable"))


def _get_time_key(recording: str) -> str:
    """Return the Unix time in the name `recording`, or else the name with its serial numbers zero-padded.

    `esp32-people` has such times. The other data sets number the recordings of each session.
    """
    unix_time = re.search(r"\d{10}", recording)
    return unix_time[0] if unix_time else re.sub(r"\d+", lambda number: number[0].zfill(10), recording)


def _summarize_drift(windows: pd.DataFrame) -> dict[str, float]:
    wrong_statuses = windows.loc[windows["is_wrong"], "status"]
    return {
        "n": len(windows),
        "accuracy": 1 - windows["is_wrong"].mean(),
        "trusted": (windows["status"] == "clean").mean(),
        "n_wrong": len(wrong_statuses),
        "wrong_trusted": (wrong_statuses == "clean").mean(),
        "without_monitor": wrong_statuses.isin(["clean", DRIFTED]).mean(),
    }


def _compute_status_fractions(verdict: Verdict) -> dict[str, float]:
    fractions = {str(status): (verdict.status == status).mean() for status in STATUSES[1:]}
    return {"n": len(verdict.status), "trusted": verdict.trusted.mean(), **fractions}


def _generate_benign_inputs(
    windows: np.ndarray, antennas: int, rng: np.random.Generator
) -> Iterator[tuple[str, np.ndarray]]:
    for noise_type in NOISE_FUNCTIONS:
        yield noise_type, add_benign_noise(noise_type, windows, rng, antennas=antennas)
    for decibels in -3, 3:
        yield f"gain {decibels:+} dB", windows * 10 ** (decibels / 20)


def _generate_ood_inputs(
    windows: np.ndarray, other_rooms: Sequence[Path], split: str, rng: np.random.Generator
) -> Iterator[tuple[str, np.ndarray]]:
    subcarrier_count, packet_count = windows.shape[2:]
    packet_indices = np.arange(packet_count)
    freeze_indices = {"whole": 0, "half": packet_count // 2, "a third": 2 * packet_count // 3}
    for name, freeze_index in freeze_indices.items():
        yield f"frozen, {name}", windows[..., np.minimum(packet_indices, freeze_index)]
    yield "noise", rng.normal(windows.mean(), windows.std(), windows.shape)
    for factor in 0.01, 0.5, 2, 100:
        yield f"scale x{factor}", factor * windows
    yield "subcarriers shuffled", windows[:, :, rng.permutation(subcarrier_count)]
    yield "subcarriers reversed", windows[:, :, ::-1]
    yield "subcarriers, halves swapped", np.roll(windows, subcarrier_count // 2, axis=2)
    # Windows have no timestamps. A higher packet rate is simulated by upsampling the start of each window,
    # and a lower one by decimating the symmetrically padded window.
    yield (
        f"packet rate x{RATE_FACTOR}",
        _resample_axis(windows[..., : packet_count // RATE_FACTOR], 3, packet_count),
    )
    padded_indices = np.pad(packet_indices, (0, (RATE_FACTOR - 1) * packet_count), "symmetric")
    yield f"packet rate /{RATE_FACTOR}", windows[..., padded_indices[::RATE_FACTOR]]
    for directory in other_rooms:
        # Match the shape and mean amplitude of `windows`, so that the guard cannot detect either difference.
        dataset = Dataset.open(directory)
        first_stream = np.array(dataset.split(split).windows[:, :1])
        resampled = _resample_axis(_resample_axis(first_stream, 2, subcarrier_count), 3, packet_count)
        resampled = np.repeat(resampled, windows.shape[1], axis=1)
        yield f"room of {dataset.name}", resampled * windows.mean() / resampled.mean((1, 2, 3), keepdims=True)


def _resample_axis(windows: np.ndarray, axis: int, size: int) -> np.ndarray:
    """Linearly interpolate `axis` of `windows` to `size` entries."""
    source_positions = np.arange(windows.shape[axis])
    target_positions = np.linspace(0, source_positions[-1], size)
    basis = np.eye(len(source_positions))
    weights = np.array(
        [np.interp(target_positions, source_positions, vector) for vector in basis], np.float32
    )
    return (windows.swapaxes(axis, 3) @ weights).swapaxes(axis, 3)
