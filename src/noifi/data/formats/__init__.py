"""File formats of published data sets that are not raw captures."""
