"""Bringing a checkpoint into the form that a target loads."""
