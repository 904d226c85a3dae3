"""Renderings of the verdict table. They never recompute it."""
