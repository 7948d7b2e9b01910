"""Blame by contrast: the lines that a failure's patch changes, against the expected and passing patches."""

import re
from collections.abc import Collection, Mapping
from functools import lru_cache
from pathlib import PurePosixPath
from typing import Literal, NamedTuple

from rewardlab.agents.diagnosis.attempts import Attempts
from rewardlab.data import Rollout
from rewardlab.data.multiwoz.slots import flat_text
from rewardlab.errors import listing
from rewardlab.evaluation.blamed import Basis, Blamed, Kind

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


NEAR = 20  # lines
CAUSES: dict[Kind, str] = {
    "no change": "The patch changes no source file",
    "other file": "The patch changes other files than the right ones",
    "missing file": "The patch leaves out a file",
    "other place": "The patch changes another place in the right file",
}
Changes = Mapping[str, Change]


def rests_on_patch(attempts: Attempts, rollout: Rollout) -> bool:
    """Whether the run handed in a diff or nothing, at a task that is solved by changing the source."""
    sort = _sort_of(rollout.patch)
    if sort in ("none", "no diff"):
        return False
    patches = (rollout.expected_patch or None, *(other.patch for other in attempts.passes_beside(rollout)))
    if right := [patch for patch in patches if patch is not None]:
        return all(map(source_changes, right))
    usual = attempts.once(_sort_of, lambda: attempts.usual_in_passes(lambda other: [_sort_of(other.patch)]))
    return sort == "source" or sort not in usual


def _sort_of(patch: str | None) -> Literal["none", "empty", "no diff", "source", "no source"]:
    if patch is None:
        return "none"
    if not patch.strip():
        return "empty"
    if "@@ -" not in patch and "diff --git" not in patch:
        return "no diff"
    return "source" if source_changes(patch) else "no source"


def by_patch(attempts: Attempts, rollout: Rollout) -> Blamed | None:
    patch = rollout.patch or ""
    own = source_changes(patch)
    patches = (other.patch for other in attempts.passes_beside(rollout))
    passes = [source_changes(theirs) for theirs in patches if theirs is not None]
    references = [*passes, *([source_changes(rollout.expected_patch)] if rollout.expected_patch else [])]
    basis: Basis = "expected patch" if rollout.expected_patch else "passing attempt" if passes else "finding"
    few = {0: "", 1: "the passing attempt", 2: "both passing attempts"}
    passing = few.get(len(passes), f"all {len(passes)} passing attempts")
    others = " and ".join(filter(None, [passing, "the expected patch" if rollout.expected_patch else ""]))
    in_all = set.intersection(*map(set, references)) if references else set()
    in_any = {name for reference in references for name in reference}
    theirs = f"{others} changed {_files(in_all)}" if in_all else f"{others} changed only {_files(in_any)}"

    def blamed(kind: Kind, reason: str, changed: Changes) -> Blamed:
        return Blamed(edit_turn(attempts, rollout, changed), reason, kind, basis, cause=CAUSES[kind])

    if not own:
        what = "its patch changes no source file" if patch.strip() else "it handed in no patch"
        return blamed("no change", f"{what}; {theirs}" if references else what, {})
    if not references:
        return None
    if not in_any & own.keys():
        return blamed("other file", f"it changed {_files(own)}; {theirs}", own)
    if lacking := in_all - own.keys():
        reason = f"it changed {_files(own)}, and not {_files(lacking)}, which {others} changed"
        return blamed("missing file", reason, own)
    if not any(_is_near(own, reference) for reference in references):
        name = min(in_any & own.keys())
        line = next(reference[name].lines[0] for reference in reversed(references) if name in reference)
        reason = f"it changed `{name}` at line {own[name].lines[0]}, "
        reason += f"over {NEAR} lines from all that {others} changed, as at line {line}"
        return blamed("other place", reason, {name: own[name]})
    return None


def _is_near(own: Changes, reference: Changes) -> bool:
    for name in own.keys() & reference.keys():
        close = {line + step for line in reference[name].lines for step in range(-NEAR, NEAR + 1)}
        if close.intersection(own[name].lines):
            return True
    return False


def _files(names: Collection[str]) -> str:
    return listing([f"`{name}`" for name in sorted(names)], 3)


def edit_turn(attempts: Attempts, rollout: Rollout, changes: Changes) -> int | None:
    """The first step that holds most of the patch's new lines, or else one that writes to its files."""
    changed = (line for change in changes.values() for line in change.added or change.removed)
    lines = [line for line in changed if len(line) > 8][:40]
    files = [PurePosixPath(name).name for name in changes]
    best, turn = (0, False, True), None
    for step in attempts.steps(rollout) if changes else ():
        if step.effect in ("write", "run"):
            text = flat_text(step.call.arguments)
            worked = step.status != "failed"
            is_edit = step.effect == "write" and not step.name.startswith(("rm", "git", "mv", "cp"))
            edits_file = worked and is_edit and any(name in text for name in files)
            # If only a step that seemed to fail holds the patch's lines, then it worked.
            merit = sum(line in text for line in lines), edits_file, worked
            if merit > best:
                best, turn = merit, step.turn
    return turn
