"""Console logs, as terminals and log collectors decorate them."""

import re

from kvcliff.secondhand.decoding import without_colour

_DATE = r"(?:\d{4}[-/]\d\d[-/]\d\d|\d\d?[/.]\d\d?[/.]\d{2,4},?|(?:[A-Z][a-z]{2} +){1,2}\d\d?)"
_CLOCK = rf"(?:{_DATE}[T ] *)?\d\d?:\d\d:\d\d(?:[.,]\d+)?(?: ?[AP]M)?(?:Z| ?[+-]\d\d:?\d\d| UTC)?"
_PROCESS = r"(?:[\w.-]+ )?[\w.-]+(?:\([\w.-]+\))?\[\d+(?::[0-9a-f]+)?\](?: <\w+>)?:? "  # App[412:9913]
_TIMESTAMP = re.compile(
    rf"^(?:\[{_CLOCK}\]|\[ *\d+\.\d+s?\]|{_CLOCK})(?::| [|-](?= ))?(?:[ \t]|$)(?:{_PROCESS})?"
)


def console_lines(text: str) -> list[str]:
    """Each line as the program printed it. Only `\\n` ends a line, so numbers match an editor's."""
    return [_TIMESTAMP.sub("", line).rstrip() for line in without_colour(text).split("\n")]
