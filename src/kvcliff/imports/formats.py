"""Tells a file's format from its content, never from its name."""

from kvcliff import limits
from kvcliff.imports import json_files, llm_runner, pipelinedbench, table
from kvcliff.imports.console import console_lines
from kvcliff.imports.reading import Reading, Unreadable, check_count
from kvcliff.secondhand.decoding import without_colour

LINES = 2_000_000


def _reading(text: str) -> Reading:
    plain = without_colour(text)
    if json_files.recognises(plain):
        return json_files.read(plain)
    lines = console_lines(text)
    if llm_runner.prints_text(lines):  # first, since a model's text can look like any other format
        return Reading(llm_runner.KIND, llm_runner.read(lines))
    if reading := table.read(plain):  # a bug report may quote log lines around its table
        return reading
    if pipelinedbench.recognises(lines):
        return Reading(pipelinedbench.KIND, pipelinedbench.read(lines))
    if llm_runner.recognises(lines):
        return Reading(llm_runner.KIND, llm_runner.read(lines))
    first = next(number for number, line in enumerate(text.split("\n"), 1) if line.strip())
    raise Unreadable(
        "this starts no archive, PipelinedBench log, llm-runner transcript, gate transcript or benchmark "
        "record. A table needs a header with `verdict` or `tok/s`, and another column such as `capacity`",
        first,
    )


def read_text(text: str) -> Reading:
    if not text.strip():
        raise Unreadable("it is empty")
    if "\x00" in text[:512] and sum(each < "\t" for each in text[:512]) > 4:
        raise Unreadable("it is not text. From a spreadsheet, save the table as CSV")
    if text.count("\n") > LINES:
        raise Unreadable(f"it is over the limit of {LINES:,} lines, or {limits.RUNS:,} results. Split it")
    reading = _reading(text)
    if not reading.claims:
        raise Unreadable("it holds no result")
    check_count(len(reading.claims))
    return reading
