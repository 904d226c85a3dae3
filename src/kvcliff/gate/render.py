"""The gate's answer for the terminal."""

from collections.abc import Iterator

from kvcliff.gate.document import Document
from kvcliff.reports.escape import for_terminal

MOST_LINES = 8


def terminal_text(document: Document) -> str:
    return "\n".join(map(for_terminal, _lines(document)))


def _lines(document: Document) -> Iterator[str]:
    status = document["status"]
    build = f", build {document['label'] or document['os_build']}" if document["os_build"] else ""
    yield f"{status}: {document['model']} on {document['target']}{build}. {document['summary']}"
    yield from document["notes"]
    faults = [f"{each['cell']}: {each['reason']}" for each in document["faults"]]
    if status == "mitigated":
        yield from _list("Not covered by the guard", document["not_covered"])
    else:
        yield from _list("Wrong" if status == "broken" else "Wrong, above the sizes gated", faults)
    if "next" in document:
        yield from _cost(document)
    elif status == "untested":
        unmet = [each for each in document["checks"] if not each["met"] and each["kind"] != "envelope"]
        yield from _list("Not met", [f"{each['cell']}: {each['reason']}" for each in unmet])
    yield from _list("Not tried", document["not_tried"], None)
    builds = [_build(each, document) for each in document["builds"]]
    yield from _list("Safe envelope (history + prompt + reply)", builds, None)


def _cost(document: Document) -> Iterator[str]:
    yield from _list("Would run", [f"{each['cell']} (x{each['runs']})" for each in document["next"]], None)
    yield (
        f"{document['expected_runs']} runs are missing. They read {document['expected_prompt_tokens']:,} "
        f"tokens of prompts and generate {document['expected_tokens']:,}."
    )


def _build(build: Document, document: Document) -> str:
    size = f"at most {build['max_tokens']} tokens" if build["max_tokens"] else "no size is known to be safe"
    if build["max_tokens"] and not build["turns_tested"]:
        size += " (a second turn is untested)"
    if build["dismissed"]:
        size += " (not counting dismissed runs)"
    name = [build["device_model"] or build["device"], build["label"] or build["os_build"]]
    name += [f"runtime {build['runtime']}"]
    for apart in ("device", "facts", "bundle_id"):
        if (
            build[apart]
            and build[apart] not in name
            and len({each[apart] for each in document["builds"]}) > 1
        ):
            name.append(f"bundle {build[apart][:8]}" if apart == "bundle_id" else build[apart])
    return f"{', '.join(name)}{' (current)' * build['current']}: {size}; {_advice(build, document)}"


def _advice(build: Document, document: Document) -> str:
    if build["status"] != "fixed":
        return f"{build['status']}, still needs the guard"
    gated = max(document["criteria"]["capacities"])
    if build["faulty_cells"]:
        return f"sound up to {gated} and wrong above it, so it still needs the guard"
    # Short of the model's whole context, an app must still keep within what was tried.
    return "fixed, needs no guard" if gated == document["context"] else f"fixed, sound up to {gated}"


def _list(title: str, items: list[str], most: int | None = MOST_LINES) -> Iterator[str]:
    if items:
        yield from ("", f"{title}:", *(f"  {item}" for item in items[:most]))
    if most and len(items) > most:
        yield f"  and {len(items) - most} more; --json lists them all"
