"""Short names for a row, shared by the reports that have no column for each setting."""

from kvcliff.rows import Row


def settings(row: Row) -> list[str]:
    """How the cell ran, leaving out what is unknown or usual."""
    parts = [
        row.strategy,
        row.compile_cache == "evicted" and "evicted",
        row.temperature and f"temperature {row.temperature:g}",
        row.tokens and f"{row.tokens} tokens",
        row.fill and f"fill {row.fill}",
        row.ballast_mib and f"ballast {row.ballast_mib} MiB",
        row.engine == "sequential" and "sequential",
        (row.turns or 1) > 1 and f"{row.turns} turns",
    ]
    return [str(part) for part in parts if part]


def cell(row: Row) -> str:
    parts = [row.model, row.prompt, row.capacity and f"capacity {row.capacity}", *settings(row)]
    return ", ".join(str(part) for part in parts if part)


def build(row: Row) -> str:
    compiler = None if (row.runtime or "").startswith(f"{row.compiler} ") else row.compiler
    return ", ".join(dict.fromkeys(filter(None, [row.os_build, compiler, row.runtime])))
