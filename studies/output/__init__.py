"""Render a study's results as tables and figures."""
