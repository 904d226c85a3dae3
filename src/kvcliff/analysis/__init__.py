"""Answers from the table: where a fault lies, whether it is fixed, and what size is safe."""
