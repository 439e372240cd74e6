"""Progress bars for long-running loops."""

from collections.abc import Iterable
from typing import TypeVar

Item = TypeVar("Item")


def track_progress(items: Iterable[Item], description: str, total: int | None = None) -> Iterable[Item]:
    """Wrap `items` in a progress bar that appears after one second, and only if stderr is a terminal."""
    # The small install imports the callers of this function, and has no tqdm.
    from tqdm import tqdm

    return tqdm(items, desc=description, total=total, delay=1, leave=False, disable=None)
