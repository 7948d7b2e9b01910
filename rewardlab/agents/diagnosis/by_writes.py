"""Blame by contrast: a failure's writes against the expected calls, or against the nearest pass."""

from collections.abc import Hashable
from typing import NamedTuple

from rewardlab.agents.diagnosis.attempts import Attempts
from rewardlab.agents.steps.behaviours import ends_the_run
from rewardlab.agents.steps.writes import Difference, Leaf, Part, Write, differences, keys_of, size_of, undone
from rewardlab.data import Key, Rollout
from rewardlab.data.words import name_parts
from rewardlab.evaluation.blamed import Basis

OFTEN = 0.4  # of the tasks; a part that passes vary in this often comes after every other evidence
NEARLY_ALWAYS = 0.8  # and with this, it is only a guess
_MAX_PASSES = 16  # of a task, with different writes, that a failure is compared with
_MANY = 6  # differences in text, of which no single one can be called the cause
_HAND_OVER = frozenset(("human", "escalate", "handoff", "handover"))


class Contrast(NamedTuple):
    basis: Basis
    reference: Key | None  # the nearest pass
    is_equal: bool
    # What no pass of the task shows, each with its slightness. 0 is the gravest, and comes first.
    ranked: list[tuple[float, Difference]]


def contrast(attempts: Attempts, rollout: Rollout) -> Contrast:
    writes = attempts.writes(rollout)
    passes = _passing_writes(attempts, rollout)
    same = passes.get(keys_of(writes))
    compared = [same] if same else list(passes.values())[:_MAX_PASSES]
    options = ((differences(writes, theirs), key, theirs) for key, theirs in compared)
    found, nearest, reference = min(options, key=lambda option: size_of(option[0]), default=([], None, []))
    basis: Basis = "passing attempt" if nearest else "none"
    if (expected := attempts.expected(rollout)) is not None:
        basis, reference, found = "expected actions", expected, differences(writes, expected)

    in_passes = [one for _, theirs in compared for one in differences(theirs, reference)] if found else []
    shown = {mark for one in in_passes for mark in one.marks}
    varied = {part for one in in_passes for part in one.parts}
    is_rewritten = len(found) > _MANY and 2 * sum(one.holds_text for one in found) > len(found)
    taken_back = set(undone(writes))

    def slightness(one: Difference, part: Part, leaf: Leaf | None) -> float:
        """About the share of passes that would differ here too."""
        step = one.step or one.reference
        assert step
        is_slight = bool(leaf and leaf.is_slight) or one.kind == "wrong order" or is_hand_over(one.name)
        # A shell or an editor has many ways to do one thing, and prose many wordings.
        is_in_shell = bool(step.commands) and not step.name.isupper() and not leaf
        if is_hand_over(one.name):
            is_free = expected is None  # only the expected calls can say that one was due
        else:
            is_free = ends_the_run(step) and bool(step.commands or not step.call.arguments)
        if is_free or is_in_shell or (is_slight and part in varied) or is_rewritten:
            return NEARLY_ALWAYS
        share = attempts.variation.get(part, 0.0)
        if share >= OFTEN:
            return share if leaf or is_slight or one.holds_text else OFTEN
        return OFTEN if is_slight or id(one.step) in taken_back else 0.0

    ranked = []
    for one in found:
        if one.kind in ("extra write", "wrong order") and not rollout.grades_writes:
            continue
        parts = zip(one.parts, one.leaves or [None], one.marks, strict=True)
        unseen = ((slightness(one, part, leaf), leaf) for part, leaf, mark in parts if mark not in shown)
        kept = sorted(unseen, key=lambda pair: pair[0])
        if kept:
            leaves = tuple(leaf for slight, leaf in kept if leaf and (slight < OFTEN or kept[0][0] >= OFTEN))
            ranked.append((kept[0][0], one._replace(leaves=leaves)))
    return Contrast(basis, nearest, not found, sorted(ranked, key=lambda pair: pair[0]))


def _passing_writes(attempts: Attempts, rollout: Rollout) -> dict[Hashable, tuple[Key, list[Write]]]:
    """Each different set of writes that passed. A pass with other expected calls was at another task."""

    def due(attempt: Rollout) -> Hashable:
        return None if attempt.expected is None else tuple(map(str, attempt.expected))

    def collect() -> dict[Hashable, tuple[Key, list[Write]]]:
        passes: dict[Hashable, tuple[Key, list[Write]]] = {}
        for other in attempts.passes_beside(rollout):
            if None in (due(other), due(rollout)) or due(other) == due(rollout):
                passes.setdefault(keys_of(attempts.writes(other)), (other.key, attempts.writes(other)))
        return passes

    return attempts.once((_passing_writes, attempts.task_of[rollout.dialogue_id], due(rollout)), collect)


def is_hand_over(tool: str) -> bool:
    return bool(_HAND_OVER.intersection(name_parts(tool)))
