"""Multipath simulation of a WiFi link with a moving person."""
