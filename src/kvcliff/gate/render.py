"""The gate's answer for the terminal."""

from collections.abc import Iterator

from kvcliff.gate.document import Document
from kvcliff.reports.escape import for_terminal

MOST_LINES = 8


def terminal_text(document: Document) -> str:
    return "\n".join(map(for_terminal, _lines(document)))


def _lines(document: Document) -> Iterator[str]:
    build = f", build {document['os_build']}" if document["os_build"] else ""
    yield f"{document['status']}: {document['model']} on {document['target']}{build}. {document['summary']}"
    yield from document["notes"]
    if "next" in document:
        yield from _list(
            "Would run", [f"{each['cell']} (x{each['runs']})" for each in document["next"]], None
        )
        yield f"{document['expected_runs']} runs are missing."
    elif document["status"] == "mitigated":
        yield from _list("Not covered by the guard", document["not_covered"])
    elif document["status"] == "broken":
        yield from _list("Wrong", [f"{each['cell']}: {each['reason']}" for each in document["faults"]])
    else:
        unmet = [each for each in document["checks"] if not each["met"] and each["kind"] != "envelope"]
        yield from _list("Not met", [f"{each['cell']}: {each['reason']}" for each in unmet])
    yield from _list("Safe envelope (history + prompt + reply)", list(map(_build, document["builds"])), None)


def _build(build: Document) -> str:
    size = f"at most {build['max_tokens']} tokens" if build["max_tokens"] else "no size is known to be safe"
    turns = " (a second turn is untested)" if build["max_tokens"] and not build["turns_tested"] else ""
    guard = "needs no guard" if build["status"] == "fixed" else "still needs the guard"
    name = f"{build['device_model'] or build['device']}, {build['os_build']}, runtime {build['runtime']}"
    return f"{name}{' (current)' * build['current']}: {size}{turns}; {build['status']}, {guard}"


def _list(title: str, items: list[str], most: int | None = MOST_LINES) -> Iterator[str]:
    if items:
        yield from ("", f"{title}:", *(f"  {item}" for item in items[:most]))
    if most and len(items) > most:
        yield f"  and {len(items) - most} more; --json lists them all"
