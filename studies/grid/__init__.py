"""Expand a study into cells, build their Dask graph, and run it."""
