"""Implementations of the `noifi` commands, one per module. `noifi.cli` declares their arguments."""
