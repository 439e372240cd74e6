"""The runs behind docs/results: `python -m studies publish NAME`."""
