"""The `reported` section: figures from a public report."""

from kvcliff.config.base import Section


class Report(Section):
    source: str
