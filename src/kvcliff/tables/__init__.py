"""From the ledger and the oracle to the verdict table, and the files of results/."""
