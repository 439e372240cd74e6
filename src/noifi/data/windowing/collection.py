"""The types that a dataset's `preprocess` returns, and helpers to build them."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from noifi.core.errors import NoifiError
from noifi.data.captures.capture import Capture
from noifi.data.recipe import Recipe, WindowTiming

REPLACEMENT_TEST = "later"
"""Split value of a recording that replaces the test split without changing the other three splits."""
_MAX_LISTED_ITEMS = 10


@dataclass(frozen=True)
class Recording:
    """The windows of one recording, with their labels and split constraints."""

    name: str
    labels: str | Sequence[str]
    """One class name for all windows, or one per window."""
    windows: Iterable[np.ndarray]
    """Arrays (stream, subcarrier, packet). Iterated once, so this may be a generator."""
    starts: Sequence[int] | np.ndarray = (0,)
    """Index of each window's first packet, in ascending order."""
    span: int | None = None
    """Number of source packets that a window covers, if different from its length."""
    split: str = "train"
    """Predefined split. Splits that no recording specifies are sampled from `train`."""
    group: str | None = None
    """Recordings with the same group are assigned to the same split."""
    stratum: str | None = None
    """Stratification key. Defaults to the recording's most frequent class."""
    phases: Iterable[np.ndarray] | None = None
    """Phases in radians, shaped like `windows`. Set for all recordings of a collection or for none."""
    timing: WindowTiming | None = None
    """From `Recipe.measure_timing`. A guard learns its limits on packet rate and recording length from it."""


@dataclass(frozen=True)
class Collection:
    """The classes and recordings of a dataset, before splitting."""

    classes: Sequence[str]
    recordings: Iterable[Recording]
    """Generated lazily, so that memory use does not grow with the dataset."""
    recipe: Recipe | None = None
    antennas: int = 1
    """Number of stacked antennas. Used only if `recipe` is None."""
    simulated: bool = False
    held_out: str | None = None
    """Description of the held-out groups that form the test split, which may then lack some classes."""


def cut_windows_lazily(recipe: Recipe, capture: Capture) -> tuple[np.ndarray, Iterator[np.ndarray]]:
    """Like `recipe.cut_windows`, but return an iterator of windows, to limit memory use on long captures."""
    starts = recipe.compute_starts(capture)
    if not len(starts):
        raise NoifiError(
            f"no gap-free segment of length={recipe.length} in {len(capture.amplitude)} packets; "
            "lower `length`, or raise `gap_limit`"
        )
    # Cut eagerly, so that a layout mismatch raises in the caller and not during iteration.
    first_window = recipe.extract_windows(capture, starts[:1])

    def iter_windows() -> Iterator[np.ndarray]:
        yield from first_window
        for offset in range(1, len(starts), 32):
            yield from recipe.extract_windows(capture, starts[offset : offset + 32])

    return starts, iter_windows()


def sample_nearest_phases(recipe: Recipe, phases: np.ndarray) -> np.ndarray:
    """Resample `phases` (packet, stream, subcarrier) to one window of shape `(1, *recipe.shape)`.

    Uses nearest-neighbour sampling, because wrapped angles cannot be interpolated linearly.
    """
    nearest_indices = np.linspace(0, len(phases) - 1, recipe.length).round().astype(int)
    return np.moveaxis(phases[nearest_indices], 0, -1).reshape(1, *recipe.shape)


@contextmanager
def add_path_to_errors(file: Path) -> Iterator[None]:
    """Re-raise any exception as a `NoifiError` whose message includes `file`."""
    try:
        yield
    except Exception as error:  # Third-party parsers raise arbitrary exception types on corrupt input.
        cause = str(error) if isinstance(error, NoifiError) else f"cannot be read ({error})"
        raise NoifiError(cause if file.name in cause else f"{file}: {cause}") from None


def format_item_list(items: Sequence[str]) -> str:
    """Format `items` as indented lines, truncated to the first `_MAX_LISTED_ITEMS`."""
    overflow = [f"and {len(items) - _MAX_LISTED_ITEMS} more"] if len(items) > _MAX_LISTED_ITEMS else []
    return "".join(f"\n  {item}" for item in [*items[:_MAX_LISTED_ITEMS], *overflow])


def print_excluded(category: str, items: Sequence[str]) -> None:
    """Print the excluded `items`, if any, under the heading `category`."""
    if items:
        print(f"Excluded {category} ({len(items)}):{format_item_list(items)}")
