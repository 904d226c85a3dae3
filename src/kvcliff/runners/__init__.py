"""The runners, the registry that finds them, and the SDK for writing one. Each is a program of its own."""
