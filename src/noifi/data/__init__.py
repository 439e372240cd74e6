"""Data loading: dataset sources, capture readers, windowing and splits."""
