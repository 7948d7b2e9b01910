"""Blame by what the harness recorded: why a run was stopped, and which checks failed."""

import re
from collections import Counter
from collections.abc import Sequence
from itertools import pairwise

from rewardlab.agents.diagnosis import reasons
from rewardlab.agents.diagnosis.attempts import Attempts
from rewardlab.agents.steps.step import Step
from rewardlab.data import Rollout
from rewardlab.evaluation.blamed import Blamed

# The first that a stop reason matches.
_STOPS = {
    "at its limit of steps": r"(max\w*|too.many).?(step|turn|iteration|message|round)"
    r"|(step|turn|iteration|message|recursion|call)s?.?limit",
    "at its limit of cost": r"cost|budget",
    "at its limit of time": r"time.?out|timed.out|time.?limit|max\w*.?time|execution.time|working.limit",
    "at its limit of tokens": r"context|token|^length$|too.long",
    "at one of its limits": r"limit",
    "for being stuck": r"stuck|loop",
    "by an error": r"error|exception|crash|exit_format|exit_api",
}
_LOOP = 3  # equal calls among the last few
_LAST = 8


def stop_of(rollout: Rollout) -> str | None:
    """How the harness ended the run; None if the agent or the user did."""
    stops = _STOPS.items() if rollout.stop_reason else ()
    return next((stop for stop, pattern in stops if re.search(pattern, rollout.stop_reason, re.I)), None)


def by_stop(attempts: Attempts, rollout: Rollout) -> Blamed | None:
    stop = stop_of(rollout)
    if not stop or stop in map(stop_of, attempts.passes_beside(rollout)):
        return None
    if stop in attempts.once(stop_of, lambda: attempts.usual_in_passes(lambda other: [stop_of(other)])):
        return None
    index = len(rollout.turns) - 1
    reason = f"it was stopped {stop} ({reasons.quoted(rollout.stop_reason)})"
    if loop := _last_loop(attempts.steps(rollout)):
        index = loop[0].turn
        reason += f", after making {reasons.call(loop[0])} {len(loop)} times from this turn on"
    return Blamed(index, reason, "stopped", "log", cause=f"It was stopped {stop}")


def _last_loop(steps: Sequence[Step]) -> list[Step]:
    """Each time that the run made the call which it ends up repeating, since it began to."""
    counts = Counter(step.signature for step in steps[-_LAST:] if step.effect != "reply")
    repeated = next((signature for signature, count in counts.items() if count >= _LOOP), None)
    places = [place for place, step in enumerate(steps) if repeated and step.signature == repeated]
    start = max((later for earlier, later in pairwise(places) if later - earlier > _LAST), default=0)
    return [steps[place] for place in places if place >= start]


def by_checks(attempts: Attempts, rollout: Rollout) -> Blamed | None:
    in_passes = {check for other in attempts.passes_beside(rollout) for check in other.failed_checks}
    checks = [check for check in rollout.failed_checks if check not in in_passes]
    if not checks:
        return None
    reason = "; ".join(checks[:2]) + (f" (and {len(checks) - 2} more)" if len(checks) > 2 else "")
    # Tests, facts and arguments differ from task to task, so they are counted by what is said of them.
    cause = re.sub(r"^`.*` (?=(still |now )?fails$)", "a test ", checks[0])
    cause = re.sub(r"“.*”", "a required fact", re.sub(r"\(.*\)(?=`)", "", cause))
    return Blamed(None, reason, "failed check", "log", cause=f"A check failed: {cause}")
