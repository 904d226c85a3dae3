"""The study's config.yaml: its schema, and reading it as people type it."""
