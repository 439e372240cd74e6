"""Readers of raw captures and plain matrices."""
