"""Verdicts from token ids. Pure: no device, no torch, no files."""
