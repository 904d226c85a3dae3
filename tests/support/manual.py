"""The manual's pages, and the examples in them."""

import re
import shlex

from support.programs import REPOSITORY

PAGES = sorted(
    path.relative_to(REPOSITORY).as_posix()
    for pattern in ("README.md", "docs/*.md", "studies/*/README.md", "results/README.md")
    for path in REPOSITORY.glob(pattern)
)
_FENCED = re.compile(r"^```(\w*)\n(.*?)^```$", re.MULTILINE | re.DOTALL)


def text_of(page):
    return (REPOSITORY / page).read_text(encoding="utf-8")


def blocks(page, *languages):
    """The language and the text of each fenced block in one of these languages."""
    return [(language, text) for language, text in _FENCED.findall(text_of(page)) if language in languages]


def prose(page):
    return _FENCED.sub("", text_of(page))


def session(block):
    """Each command of a `console` block, with the output shown for it."""
    return [tuple(each.split("\n", 1)) for each in re.split(r"^\$ ", block, flags=re.MULTILINE)[1:]]


def commands(page):
    """The words after `kvcliff` of each command that a page shows, in a block or in a sentence."""
    lines = re.findall(r"`(kvcliff [^`]+)`", prose(page).replace("\n", " "))
    for language, block in blocks(page, "sh", "console"):
        shown = block.replace("\\\n", "").splitlines()
        lines += shown if language == "sh" else [command for command, _ in session(block)]
    found = (re.search(r"(?:^|bin/)kvcliff (.*?)(?: && .*)?$", line) for line in lines)
    return [shlex.split(each[1], comments=True) for each in found if each]
