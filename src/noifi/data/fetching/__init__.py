"""Download, extraction and verification of published datasets."""
