"""`noifi inspect` for a saved guard: its origin, its checks and its held-out results."""

import json
from pathlib import Path

from noifi.commands.evaluate import serialize_evaluation
from noifi.core.errors import escape_unprintable
from noifi.data.recipe import Recipe
from noifi.guard.guard import Guard
from noifi.guard.store import MANIFEST_FILE_NAME

_NOT_RECORDED = "not recorded"


def inspect_guard(directory: Path, as_json: bool) -> None:
    """Verify the guard saved in `directory` and print a summary as text or JSON."""
    guard = Guard.load(directory)
    provenance, thresholds = guard.config.provenance, guard.thresholds
    format_version = json.loads((directory / MANIFEST_FILE_NAME).read_bytes())["format_version"]
    calibration_window_count = min(map(len, guard.calibration.benign_scores.values()))
    optional_checks = {
        "input checks": thresholds.profile_model,
        "second opinion": thresholds.disputes,
        "drift monitor": thresholds.stream_limits,
    }
    checks = ["detector", *(name for name, state in optional_checks.items() if state)]
    if as_json:
        record = {
            "guard": str(directory),
            "guard_checksum": guard.checksum,
            "format_version": format_version,
            "noifi_version": provenance.noifi_version,
            "dataset": provenance.dataset,
            "classes": guard.classes,
            "window_shape": guard.config.layout.shape,
            "recipe": guard.recipe.model_dump(mode="json") if guard.recipe else None,
            "detector": guard.config.detector,
            "checks": checks,
            "false_alarm_rate": guard.calibration.rate,
            "calibration_window_count": calibration_window_count,
            "held_out": serialize_evaluation(provenance.held_out),
        }
        print(json.dumps(record))
        return
    fields = {
        "guard": directory,
        "checksum": guard.checksum,
        "format": format_version,
        "fitted with": f"noifi {provenance.noifi_version}" if provenance.noifi_version else _NOT_RECORDED,
        "data": provenance.dataset or _NOT_RECORDED,
        "classes": ", ".join(guard.classes),
        "window": " x ".join(map(str, guard.config.layout.shape)),
        "recipe": _describe_recipe(guard.recipe) if guard.recipe else "none, so it cannot read captures",
        "detector": guard.config.detector,
        "checks": ", ".join(checks),
        "calibration": f"{guard.calibration.rate:.1%} false alarms, from {calibration_window_count} windows",
        "held out": f"{provenance.held_out}, at fitting"
        if provenance.held_out
        else f"{_NOT_RECORDED}; measure it with `noifi evaluate`",
    }
    for name, value in fields.items():
        print(escape_unprintable(f"{name:<12} {value}"))


def _describe_recipe(recipe: Recipe) -> str:
    channels = "{} streams x {} subcarriers".format(*recipe.layout)
    if recipe.mode == "resample":
        return f"{channels}, each recording resampled to {recipe.length} packets"
    return f"{channels}, {recipe.length} packets per window, stride {recipe.step}"
