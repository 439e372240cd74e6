"""`noifi evaluate`: measure a saved guard on labelled recordings."""

import json
from collections import Counter
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from noifi.commands.recording_labels import label_recordings, label_windows
from noifi.commands.recordings import RecordingReader
from noifi.commands.terminal import log_message
from noifi.core.errors import NoifiError, escape_unprintable
from noifi.guard.evaluation import Evaluation, evaluate_verdict
from noifi.guard.guard import Guard
from noifi.guard.monitor import DRIFTED, StreamVerdict


def evaluate_recordings(
    guard_directory: Path,
    directory: Path,
    read_overrides: list[str],
    *,
    label_selector: str | None,
    as_json: bool,
    packets: int | None,
    seed: int | None,
) -> None:
    """Scan the recordings in `directory`, and print the accuracy, coverage and error among trusted labels.

    `label_selector` is the value of `--labels`. The other arguments are those of `scan_files`.
    """
    guard = Guard.load(guard_directory)
    reader = RecordingReader(guard, read_overrides, packets)
    has_label_column = reader.options.label_column is not None
    recording_labels = label_recordings(directory, guard.classes, label_selector, has_label_column)
    monitor = guard.create_monitor()
    verdicts = []
    window_labels = []
    for name, label in recording_labels.items():
        for recording in reader.read_recordings(directory / name):
            verdicts.append(recording.check(monitor, seed))
            window_labels += label_windows(recording, label)
    is_labelled = np.array(window_labels) != ""
    verdict = StreamVerdict.concatenate(verdicts)
    has_drift = bool(verdict.drift_detected.any())
    verdict = _select_windows(verdict, is_labelled)
    labels = _encode_labels([label for label in window_labels if label], guard.classes, directory)

    evaluations = {
        "scan": evaluate_verdict(verdict, labels),
        "ignoring drift": evaluate_verdict(
            replace(verdict, trusted=verdict.trusted | (verdict.status == DRIFTED)), labels
        ),
        "at fitting": guard.config.provenance.held_out,
    }
    class_evaluations = {
        guard.classes[index]: evaluate_verdict(
            _select_windows(verdict, labels == index), labels[labels == index]
        )
        for index in np.unique(labels[labels >= 0])
    }
    status_counts = Counter(verdict.status.tolist())
    if as_json:
        record = {
            "guard_checksum": guard.checksum,
            "recording_count": len(verdicts),
            **(serialize_evaluation(evaluations["scan"]) or {}),
            "statuses": status_counts,
            "drift_detected": has_drift,
            "ignoring_drift": serialize_evaluation(evaluations["ignoring drift"]),
            "at_fitting": serialize_evaluation(evaluations["at fitting"]),
            "classes": {name: serialize_evaluation(value) for name, value in class_evaluations.items()},
        }
        print(json.dumps(record))
        return
    statuses = ", ".join(f"{count} {status}" for status, count in status_counts.most_common())
    print(f"{len(verdicts)} recordings, {len(labels)} windows: {statuses}")
    if not status_counts[DRIFTED]:
        del evaluations["ignoring drift"]
    rows = [(name, evaluation) for name, evaluation in evaluations.items() if evaluation]
    rows += [(f"class {escape_unprintable(name)}", value) for name, value in class_evaluations.items()]
    name_width = max(len(name) for name, _ in rows)
    for name, evaluation in rows:
        print(f"{name:<{name_width}}  {evaluation}")


def serialize_evaluation(evaluation: Evaluation | None) -> dict[str, Any] | None:
    """Return the rates and counts of `evaluation` as JSON values."""
    if evaluation is None:
        return None
    rates = {name: getattr(evaluation, name) for name in ("accuracy", "coverage", "trusted_error")}
    return rates | evaluation.model_dump()


def _select_windows(verdict: StreamVerdict, mask: np.ndarray) -> StreamVerdict:
    return StreamVerdict(**{name: values[mask] for name, values in vars(verdict).items()})


def _encode_labels(labels: list[str], classes: list[str], directory: Path) -> np.ndarray:
    """Return the index in `classes` of each of `labels`, or -1 for a class that the guard does not have."""
    class_indices = {name: index for index, name in enumerate(classes)}
    unknown_labels = sorted(set(labels) - set(classes))
    if len(unknown_labels) == len(set(labels)):
        raise NoifiError(
            f"no window in {directory} is labelled with a class of the guard ({', '.join(classes)}); "
            "put the recordings in <class>/ directories, or pass --labels"
        )
    if unknown_labels:
        log_message(
            f"warning: the guard has no class {', '.join(map(repr, unknown_labels[:10]))}, "
            "so every prediction for those windows counts as wrong"
        )
    return np.array([class_indices.get(label, -1) for label in labels])
