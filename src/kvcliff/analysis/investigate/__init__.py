"""Finding a fault's edge and its cause. `search.advance` is pure; `driver` runs what it asks for."""
