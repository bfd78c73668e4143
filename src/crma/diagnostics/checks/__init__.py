"""Checks of the data, each of which returns findings. docs/checks.md describes them."""
