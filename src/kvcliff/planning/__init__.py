"""Resolving the config against the targets and models, and finding what the ledger lacks."""
