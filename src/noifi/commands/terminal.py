"""Exit codes and terminal output that escapes control characters from file names and contents."""

import io
import os
import sys
import warnings
from collections.abc import Iterator
from contextlib import contextmanager

from noifi.core.errors import NoifiError, escape_unprintable, exit_on_user_error

EXIT_CLEAN = 0
EXIT_FLAGGED = 1
EXIT_ERROR = 2


def log_message(message: object) -> None:
    """Print `message`, escaped, to stderr. Stdout is reserved for results."""
    print(escape_unprintable(message), file=sys.stderr, flush=True)


@contextmanager
def handle_command_errors() -> Iterator[None]:
    """Report warnings and exceptions as single lines, and exit with `EXIT_ERROR` on any exception.

    Python's default exit code for an uncaught exception, 1, would be indistinguishable from `EXIT_FLAGGED`.
    """
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    with exit_on_user_error(EXIT_ERROR), warnings.catch_warnings():
        warnings.showwarning = lambda message, *_, **__: log_message(f"warning: {message}")
        try:
            yield
        except (NoifiError, OSError) as error:
            if isinstance(error, BrokenPipeError):
                # Otherwise flushing stdout at shutdown would fail again and change the exit code.
                os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
            raise NoifiError(escape_unprintable(error)) from None
        except Exception as error:
            raise NoifiError(
                escape_unprintable(f"unexpected {type(error).__name__}: {error}")[:500]
            ) from None
