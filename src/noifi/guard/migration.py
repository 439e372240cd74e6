"""Format versions of saved guards, and the migration of formats 1 and 2 to the current format.

A format 1 guard has no robust classifier and no out-of-distribution checks. It loads as a current guard
whose `disputes` and `input_limits` are unset. `noifi.detectors.format_1` migrates its detector weights.

Formats 1 and 2 have no `provenance`, which loads as unknown, and no `timing_limits`, which `Guard` then
derives from the recipe's nominal values, as those formats did. They have no `fitting_summary` either,
so recalibration checks their new windows for the number of classes, but not for motion.
"""

import warnings
from pathlib import Path
from typing import Any

from noifi.core.errors import NoifiError
from noifi.guard.thresholds import Thresholds

FORMAT_VERSION = 3
_CALIBRATION_KEYS = ("rate", "threshold", "benign_scores")


def validate_format_version(version: Any, manifest_path: Path) -> None:
    """Raise `NoifiError` if this release cannot read the format `version` of `manifest_path`."""
    if version not in range(1, FORMAT_VERSION + 1):
        raise NoifiError(f"{manifest_path} has format version {version!r:.20}; upgrade noifi to read it")


def migrate_metadata(metadata: dict[str, Any], version: int) -> dict[str, Any]:
    """Return the manifest fields `metadata`, saved in format `version`, in the current format."""
    if version == 2 and isinstance(metadata.get("input_limits"), dict):
        # Format 2 has no `stalled` check. No window exceeds this limit.
        return {**metadata, "input_limits": {**metadata["input_limits"], "stalled": 1.0}}
    calibration = metadata.get("calibration")
    # A malformed `calibration` is left for schema validation to report.
    if version != 1 or not isinstance(calibration, dict):
        return metadata
    # Format 1 also stored the value range of the windows here, which is no longer used.
    calibration = {key: value for key, value in calibration.items() if key in _CALIBRATION_KEYS}
    return {**metadata, "calibration": calibration}


def warn_about_missing_checks(directory: Path | str, thresholds: Thresholds) -> None:
    """Warn the caller of `Guard.load` if the guard in `directory` lacks checks that format 2 added.

    The test uses `thresholds` and not the version, because a migrated guard is saved in the current format.
    """
    if thresholds.disputes is None:
        missing_checks = (
            "no second opinion" if thresholds.profile_model else "no second opinion and no input checks"
        )
        warnings.warn(
            f"{directory} has {missing_checks}, so it detects fewer attacks; refit it with Guard.fit",
            stacklevel=3,
        )
