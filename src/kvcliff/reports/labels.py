"""Short names for a row, shared by the reports that have no column for each setting."""

from kvcliff.records import Settings
from kvcliff.rows import Row


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def run(settings: Settings, prompt_tokens: int) -> str:
    """One cell among those of a single bundle and build."""
    parts = [
        f"{settings.strategy} {settings.capacity}",
        settings.compile_cache == "evicted" and "evicted",
        settings.temperature and f"sampled at {settings.temperature:g}",
        settings.turns > 1 and f"{settings.turns} turns",
        settings.engine == "sequential" and "sequential",
        f"{settings.tokens} tokens after a prompt of {prompt_tokens}",
    ]
    return ", ".join(str(part) for part in parts if part)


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
    return ", ".join(dict.fromkeys(filter(None, [row.label, row.os_build, compiler, row.runtime])))
