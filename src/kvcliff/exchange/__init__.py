"""What leaves a study and what comes in: archives, imports and redaction."""
