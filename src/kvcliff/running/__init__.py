"""Probing a target, preparing its bundle, and making one attempt at a cell."""
