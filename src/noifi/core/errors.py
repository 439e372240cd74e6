"""User-facing errors, reported without a traceback."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager


class NoifiError(ValueError):
    """Invalid user input. The message names the file or parameter and the cause."""


@contextmanager
def exit_on_user_error(exit_code: int = 1) -> Iterator[None]:
    """On `NoifiError` or `OSError`, print the message to stderr and exit with `exit_code`."""
    try:
        yield
    except (NoifiError, OSError) as error:
        print(f"error: {error}", file=sys.stderr)
        raise SystemExit(exit_code) from None


def escape_unprintable(text: object) -> str:
    """Return `str(text)` with unprintable characters escaped, so they cannot move the cursor or add lines."""
    return "".join(
        character if character.isprintable() else ascii(character)[1:-1] for character in str(text)
    )
