"""One module per kind of target. Each is a program that speaks the runner protocol."""
