"""Grids of params over the pipeline's stages. Run from the project's root: `python -m studies --help`."""

# Puts this project's own copy of the package first on the path.
import stages  # noqa: F401
