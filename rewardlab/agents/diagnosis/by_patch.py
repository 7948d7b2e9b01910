"""Blame by contrast: a failure's patch against the expected one and those of the passes."""

from collections.abc import Collection, Mapping
from pathlib import PurePosixPath
from typing import Literal

from rewardlab.agents.diagnosis.attempts import Attempts
from rewardlab.agents.steps.patches import Change, source_changes
from rewardlab.data.multiwoz.slots import flat_text
from rewardlab.data.rollouts import Rollout
from rewardlab.errors import listing
from rewardlab.evaluation.blamed import Basis, Blamed, Kind

NEAR = 20  # lines
PATCH_CAUSES: dict[Kind, str] = {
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
        return Blamed(edit_turn(attempts, rollout, changed), reason, kind, basis, cause=PATCH_CAUSES[kind])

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
