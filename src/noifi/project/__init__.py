"""Projects from `noifi init`, which hold a user's params and methods and run the installed package."""

from noifi.project.source import PIPELINE

# Every project's `stages/__init__.py` imports this name.
__all__ = ["PIPELINE"]
