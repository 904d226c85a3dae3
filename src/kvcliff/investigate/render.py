"""A diagnosis for people: a few lines for the terminal, and a page for results/."""

from collections.abc import Iterable, Iterator

from kvcliff.investigate.document import Document
from kvcliff.reports.escape import for_markdown, for_terminal

_ORDER = ("supported", "open", "excluded")


def terminal_text(document: Document) -> str:
    lines = [f"{_title(document)}: {document['summary']}", *_remarks(document)]
    if document["complete"] and any(cause["runs"] for cause in document["causes"]):
        lines += ["", *(f"{c['status']:<10} {c['name']:<19} {c['why']}" for c in _causes(document))]
    if document.get("next"):
        lines += ["", *_plan(document)]
    return "\n".join(map(for_terminal, lines))


def markdown_text(document: Document) -> str:
    build = (
        f"Evidence: {document['evidence']}. Device {document['device_model'] or document['device']}, "
        f"OS build {document['os_build']}, compiler {document['compiler']}, runtime {document['runtime']}. "
        f"Prompt {document['prompt']}, state {document['state'] or 'unknown'}, "
        f"{document['device_runs']} device runs."
    )
    age = (
        f"This is a stored answer, from the runs up to {document.get('last_run') or 'its making'}. "
        "results/report.html says whether it still stands."
    )
    causes = [(each["name"], each["status"], each["evidence"]) for each in _causes(document)]
    experiments = [
        (each["purpose"], each["cell"], ", ".join(each["verdicts"]), ", ".join(each["runs"]))
        for each in document["experiments"]
    ]
    parts = [
        f"# Diagnosis of {for_markdown(_title(document))}",
        *map(for_markdown, [age, document["summary"], *_remarks(document), build]),
        "## Causes",
        _table(("Cause", "Status", "Evidence"), causes),
        "## Experiments, in order",
        _table(("Purpose", "Cell", "Verdicts", "Runs"), experiments),
    ]
    return "\n\n".join(parts) + "\n"


def _title(document: Document) -> str:
    planted = " (planted, not measured)" if document["evidence"] == "planted" else ""
    return f"{document['model']} on {document['target']}{planted}"


def _remarks(document: Document) -> list[str]:
    monotone = ["No size that was tried breaks that pattern."] if document["monotone"] else []
    form = [f"Probes take the bundle's form. {document['probe_form']}"] if document.get("probe_form") else []
    return [*monotone, *document["notes"], *form]


def _causes(document: Document) -> list[Document]:
    return sorted(document["causes"], key=lambda cause: _ORDER.index(cause["status"]))


def _plan(document: Document) -> Iterator[str]:
    first, *rest = (f"  {each['cell']}: {each['purpose']}" for each in document["next"])
    yield from ("Next:", first)
    if rest:
        yield from ("Then, if the edge is at the smallest size known to fail, for any model:", *rest)
    seconds = document["expected_seconds"]
    time = "" if seconds is None else f", about {seconds:.0f} s of device time"
    yield (
        f"Cost: {document['expected_runs']} more runs{time}, after {document['device_runs']} in the ledger. "
        f"A repeatable, monotone fault takes at most {document['budget']} in all."
    )


def _table(header: tuple[str, ...], rows: Iterable[tuple[str, ...]]) -> str:
    lines = [header, ("---",) * len(header), *(tuple(map(for_markdown, row)) for row in rows)]
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)
