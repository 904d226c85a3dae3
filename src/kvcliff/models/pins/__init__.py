"""Fixing a repository revision or a local folder to exact content."""
