"""Apple's tools, and the Swift runner that they build. Standard library only, as `host:` requires."""
