"""Plots for `inspect --plot` and `scan --explain`. Matplotlib is optional and imported on demand."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from noifi.core.errors import NoifiError, escape_unprintable
from noifi.core.files import write_file_atomically
from noifi.data.captures.capture import Capture

MAX_PLOT_COLUMNS = 2000


def plot_capture(capture: Capture, title: str, path: Path) -> None:
    """Save a heatmap of the amplitudes to `path`, subsampled to at most `MAX_PLOT_COLUMNS` packets."""
    packet_count, stream_count, subcarrier_count = capture.amplitude.shape
    stride = math.ceil(packet_count / MAX_PLOT_COLUMNS)
    subsampled = capture.amplitude[::stride]
    with _create_figure(path, title, height=2 + min(stream_count, 6)) as figure:
        axes = figure.subplots()
        heatmap = subsampled.reshape(len(subsampled), -1).T
        image = axes.imshow(
            heatmap, aspect="auto", interpolation="none", extent=(0, packet_count, len(heatmap), 0)
        )
        axes.set(xlabel="packet", ylabel=f"{subcarrier_count} subcarriers of each stream")
        axes.set_yticks(
            (np.arange(stream_count) + 0.5) * subcarrier_count,
            [str(stream) for stream in range(stream_count)],
        )
        figure.colorbar(image, label="amplitude")


def plot_explanation(
    window: np.ndarray,
    residual: np.ndarray | None,
    *,
    score: float,
    threshold: float,
    benign_scores: np.ndarray,
    title: str,
    path: Path,
) -> None:
    """Save heatmaps of `window` and `residual` (if any) and a histogram of `benign_scores` to `path`.

    The last axis of `window` and `residual` is the packet. The histogram marks `score` and `threshold`.
    """
    with _create_figure(path, title, height=3.5) as figure:
        panels = list(figure.subplots(1, 2 if residual is None else 3))
        _plot_heatmap(panels[0], window, "window")
        if residual is not None:
            max_magnitude = float(np.abs(residual).max())
            _plot_heatmap(
                panels[1], residual, "residual", cmap="RdBu_r", vmin=-max_magnitude, vmax=max_magnitude
            )
        score_axes = panels[-1]
        score_axes.hist(benign_scores, bins=30, color="grey", label="benign")
        score_axes.axvline(threshold, color="black", linestyle="--", label="threshold")
        score_axes.axvline(score, color="red", label="this window")
        score_axes.set(title=f"score {score:.4g}", xlabel="score", ylabel="calibration windows")
        score_axes.legend()


def _plot_heatmap(axes: Any, window: np.ndarray, title: str, **imshow_options: Any) -> None:
    image = axes.imshow(
        window.reshape(-1, window.shape[-1]), aspect="auto", interpolation="none", **imshow_options
    )
    axes.set(title=title, xlabel="packet", ylabel="subcarrier")
    axes.figure.colorbar(image)


@contextmanager
def _create_figure(path: Path, title: str, height: float) -> Iterator[Any]:
    """Yield a figure and save it atomically to `path`, in the format given by the file extension."""
    try:
        from matplotlib.figure import Figure
    except ImportError:
        raise NoifiError("plotting requires matplotlib: pip install matplotlib") from None
    figure = Figure(figsize=(12, height), layout="constrained")
    file_format = path.suffix[1:].lower()
    if file_format not in figure.canvas.get_supported_filetypes():
        raise NoifiError(f"{path}: unsupported image format {file_format!r}; use .png, .pdf or .svg")
    figure.suptitle(escape_unprintable(title), parse_math=False)
    yield figure
    with write_file_atomically(path) as temporary_path:
        figure.savefig(temporary_path)
