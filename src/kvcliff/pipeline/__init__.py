"""Planning a study, running its cells into the ledger, and publishing the table."""
