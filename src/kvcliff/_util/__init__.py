"""Files, locks, hashes and processes. Nothing here knows what a study is."""
