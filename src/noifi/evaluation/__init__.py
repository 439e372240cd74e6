"""Metric tables, confidence intervals, plots and the HTML report."""
