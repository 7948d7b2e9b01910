"""Which lines of which source files a patch changes."""

import re
from collections.abc import Mapping
from functools import lru_cache
from typing import NamedTuple

_FILE = re.compile(r"^(?:diff --git a/.* b/(.*)|--- .*\n\+\+\+ (?:b/)?([^\t\n]*).*)$", re.MULTILINE)
_HUNK = re.compile(r"@@ -(\d+)")
_NO_SOURCE = re.compile(
    r"(^|/)(tests?|docs?|examples?|__tests__|\.\w+)/|(^|/)(test_[^/]*|conftest\.py|setup\.py|tests\.py|CHANGE[^/]*)$|[._](test|spec)\.\w+$"
    r"|\.(md|rst|txt|cfg|ini|toml|ya?ml|lock|bak|orig|rej|log|pyc|patch|diff)$"
)


class Change(NamedTuple):
    lines: tuple[int, ...]  # of the file as it was
    added: tuple[str, ...]
    removed: tuple[str, ...]


@lru_cache(maxsize=4096)
def source_changes(patch: str) -> Mapping[str, Change]:
    """Without tests, docs, configuration and new files at the top.

    >>> source_changes("--- a/a.py\\n+++ b/a.py\\n@@ -7,2 +7,2 @@\\n x\\n-y\\n+z\\n")
    {'a.py': Change(lines=(8, 9), added=('z',), removed=('y',))}
    """
    headers = list(_FILE.finditer(patch))
    changes = {}
    name = ""
    for header, end in zip(headers, [*(later.start() for later in headers[1:]), len(patch)], strict=False):
        name = name if header[2] == "/dev/null" else (header[1] or header[2]).strip()
        is_scratch = "/" not in name and header[0].startswith("--- /dev/null")
        is_source = not (is_scratch or _NO_SOURCE.search(name))
        if is_source and (change := _change(patch[header.end() : end])).lines:
            changes[name] = change
    return changes


def _change(hunks: str) -> Change:
    lines = []
    added: list[str] = []
    removed: list[str] = []
    number = None
    for line in hunks.split("\n"):
        if start := _HUNK.match(line):
            number = int(start[1])
        elif number is not None:
            if line.startswith(("+", "-")):
                lines.append(number)
                (added if line[0] == "+" else removed).append(line[1:].strip())
            number += not line.startswith(("+", "\\"))
    return Change(tuple(lines), tuple(added), tuple(removed))
