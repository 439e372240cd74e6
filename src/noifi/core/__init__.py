"""Torch-free utilities shared by all packages: errors, method lookup, file output and progress bars."""
