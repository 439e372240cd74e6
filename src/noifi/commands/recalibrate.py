"""`noifi recalibrate`: recompute a guard's thresholds from benign recordings."""

from pathlib import Path

from noifi.commands.recordings import RecordingReader, list_capture_files
from noifi.core.errors import NoifiError, escape_unprintable
from noifi.guard.guard import Guard

# The library's messages name its keyword arguments.
_OPTIONS_BY_ARGUMENT = {
    "false_alarm_rate=": "--false-alarm-rate ",
    "false_alarm_rate": "--false-alarm-rate",
    "calibration_windows: ": "",
}


def recalibrate_guard(
    guard_directory: Path,
    paths: list[Path],
    output_directory: Path,
    read_overrides: list[str],
    *,
    false_alarm_rate: float | None,
    keep_environment: bool,
    packets: int | None,
    seed: int | None,
) -> None:
    """Recalibrate on the files and directories `paths`, in order, and save the guard to `output_directory`.

    Nothing is saved if a recording is unusable or the guard rejects the recalibration.
    """
    # `Guard.save` would replace an existing guard, whose reference profiles cannot be recovered.
    if output_directory.exists() and (not output_directory.is_dir() or any(output_directory.iterdir())):
        raise NoifiError(f"--out: {output_directory} exists; pass a new or empty directory")
    guard = Guard.load(guard_directory)
    reader = RecordingReader(guard, read_overrides, packets)
    files = list_capture_files(paths)
    captures = [recording.capture for file in files for recording in reader.read_recordings(file)]
    try:
        guard.recalibrate_captures(captures, false_alarm_rate, keep_environment=keep_environment, seed=seed)
    except NoifiError as error:
        message = str(error)
        for argument, option in _OPTIONS_BY_ARGUMENT.items():
            message = message.replace(argument, option)
        raise NoifiError(message) from None
    guard.save(output_directory)
    print(f"Recalibrated on {len(captures)} recordings for {guard.calibration.rate:.1%} false alarms.")
    if guard.thresholds.disputes:
        print(guard.thresholds.disputes)
    print(escape_unprintable(f"Saved {output_directory}, checksum {guard.checksum}"))
