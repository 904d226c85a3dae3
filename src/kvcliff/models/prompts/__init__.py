"""Prompts as token ids: built in, or lengthened so that the answer depends on their start."""
