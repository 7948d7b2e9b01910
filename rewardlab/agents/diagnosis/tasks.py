"""Outcomes at a glance: the share of the failures by cause, which tasks are solved, and suspect grading."""

from collections.abc import Sequence
from math import comb
from statistics import fmean

import numpy as np
import pandas as pd

from rewardlab.agents.diagnosis.attempts import Attempts, attempts_of
from rewardlab.agents.diagnosis.by_answer import by_answer
from rewardlab.agents.diagnosis.by_harness import stop_of
from rewardlab.agents.diagnosis.by_writes import OFTEN, is_hand_over
from rewardlab.agents.diagnosis.questions import Questions
from rewardlab.agents.diagnosis.statistics import codes, share_with_interval
from rewardlab.agents.steps.writes import differences, keys_of
from rewardlab.data import Rollout, Scores, grouped, label_of, main_metric
from rewardlab.data.outcomes import Data, Outcomes, corpus_of, whole
from rewardlab.evaluation.blamed import UNEXPLAINED, Blamed
from rewardlab.evaluation.blaming import Blame

_COLUMNS = "cause kind tool argument failures share low high tasks examples".split()
_EXAMPLES = 5
_MAX_K = 32


def causes(data: Data, *, behaviours: Questions = None) -> pd.DataFrame:
    """Every failure under one cause, the commonest first.

    Args:
        data: A corpus, or scores. Failures alone will do, if they have expected actions.
        behaviours: Your own, as for `findings`. One that clearly goes with failure can be a cause.

    Returns:
        A row for each cause: cause, kind, tool, argument, failures, share (from low to high at 95%), tasks
        and examples. The last row is "unexplained", so the shares add up to 1.

    Example:
        >>> turn = rl.Turn(user="Where is order 7?", calls=[rl.Call("cancel", {"order": 7}, "ok")])
        >>> graded = {"metrics": {"success": 0}, "expected": ()}
        >>> failure = rl.Rollout(dialogue_id="t", rollout_id="a", turns=(turn,), **graded)
        >>> rl.causes(rl.Corpus.from_rollouts([failure]))[["cause", "share"]].values.tolist()
        [['Extra call to `cancel`', 1.0], ['unexplained', 0.0]]
    """
    attempts_of(data).require_bar()
    return cause_table(Blame(data, behaviours), corpus_of(data).rollouts)


def cause_table(blame: Blame, rollouts: Sequence[Rollout]) -> pd.DataFrame:
    failures = [(rollout, blamed) for rollout in rollouts if (blamed := blame.of(rollout))]
    if not failures:
        return pd.DataFrame(columns=_COLUMNS)
    attempts = blame.outcomes
    group = codes([attempts.corpus.grouping.of[rollout.dialogue_id] for rollout, _ in failures])
    by_cause = grouped((blamed.cause, index) for index, (_, blamed) in enumerate(failures))
    by_cause.setdefault(UNEXPLAINED, [])

    rows = []
    for cause, indexes in by_cause.items():
        by_task = attempts.by_task(failures[index][0] for index in indexes)
        examples = [of_task[0].key for of_task in by_task.values()][:_EXAMPLES]
        first = failures[indexes[0]][1] if cause != UNEXPLAINED else Blamed(None, "")
        share = share_with_interval(np.isin(np.arange(len(failures)), indexes), group)
        rows.append((cause, first.kind, *first.shared, len(indexes), *share, len(by_task), examples))
    rows.sort(key=lambda row: (row[0] == "unexplained", -len(by_cause[row[0]]), row[0]))
    return pd.DataFrame(rows, columns=_COLUMNS)


def task_report(data: Data) -> pd.DataFrame:
    """How reliably each task is solved.

    Args:
        data: A corpus with outcomes, or scores.

    Returns:
        A row for each task: dialogue_id, attempts, passes, status, suspect, and why its grading is suspect.
        The status is "solved", "never solved", "flaky" if one source both passes and fails, or "solved by
        some sources". `attrs["pass^k"]` is `{k: the chance that k attempts of one source at one task all
        pass}`, and `attrs["pass^k by source"]` has the same for each source.

    Example:
        >>> runs = [{"task_id": 1, "success": ok, "prompt": "2 + 2?", "response": "4"} for ok in (1, 1, 0)]
        >>> report = rl.task_report(rl.load_corpus(runs))
        >>> report.loc[0, ["status", "why"]].tolist(), round(report.attrs["pass^k"][2], 2)
        (['flaky', 'the same steps both pass and fail'], 0.33)
    """
    attempts = attempts_of(data)
    attempts.require_outcomes("Reports on tasks")
    attempts.require_bar()
    rows = []
    for task, rollouts in attempts.by_task(attempts.judged).items():
        passes = sum(attempts.passed[rollout.key] for rollout in rollouts)
        status = task_status(attempts, rollouts)
        why = _suspicion(attempts, rollouts)
        rows.append((task, len(rollouts), passes, status, bool(why), why))
    table = pd.DataFrame(rows, columns=["dialogue_id", "attempts", "passes", "status", "suspect", "why"])
    tasks = attempts.by_task(attempts.judged).values()
    repeats = [runs for of_task in tasks for runs in _repeats(attempts, of_task).items()]
    table.attrs["pass^k"] = _pass_k([results for _, results in repeats])
    table.attrs["pass^k by source"] = {source: _pass_k(own) for source, own in grouped(repeats).items()}
    return table


def task_status(attempts: Outcomes, rollouts: Sequence[Rollout]) -> str:
    by_source = [set(results) for results in _repeats(attempts, rollouts).values()]
    if {True, False} in by_source:
        return "flaky"
    if {False} not in by_source:
        return "solved"
    return "solved by some sources" if {True} in by_source else "never solved"


def _repeats(attempts: Outcomes, rollouts: Sequence[Rollout]) -> dict[str, list[bool]]:
    """Whether each attempt at a task passed, by source: those of different sources are no repeats."""
    return grouped((rollout.source, attempts.passed[rollout.key]) for rollout in rollouts)


def _pass_k(repeats: Sequence[Sequence[bool]]) -> dict[int, float]:
    """The mean of C(passes, k) / C(attempts, k) (Yao et al., 2024)."""
    most = min(max(map(len, repeats)), _MAX_K)
    return {
        k: fmean(comb(sum(results), k) / comb(len(results), k) for results in repeats if len(results) >= k)
        for k in range(1, most + 1)
    }


def pass_rate_sentence(data: Data) -> str:
    """How many runs passed; and of those without an outcome, how many a model expects to have failed."""
    corpus = corpus_of(data)
    attempts = attempts_of(whole(data))
    runs = [rollout.key for rollout in corpus.rollouts if not rollout.is_reference]
    known = [attempts.passed[key] for key in runs if key in attempts.passed]
    tasks = f"{len(corpus.by_task):,} tasks"
    if attempts.is_rated and (labels := [label_of(r, attempts.label) for r in attempts.judged]):
        name = main_metric(attempts.label) if list(attempts.label.values()) == [1] else "label"
        spread = f"{fmean(labels):.3g}, from {min(labels):.3g} to {max(labels):.3g}"
        return f"{len(runs):,} conversations. The mean of {name} is {spread}."
    if known:
        sentence = f"{np.mean(known):.0%} of {len(known):,} runs passed, on {tasks}."
        sentence += f" {known.count(False):,} failed."
    elif attempts.judged:
        return f"{len(runs):,} runs of {tasks}. To count passes and failures, give load_corpus pass_at=."
    else:
        sentence = f"{len(runs):,} runs of {tasks}, without outcomes."
    ungraded = [key for key in runs if key not in attempts.passed]
    if known and ungraded:
        sentence += f" {len(ungraded):,} more have no outcome."
    if not isinstance(data, Scores):
        return sentence
    if not (chances := [data.pass_probability[key] for key in ungraded if key in data.pass_probability]):
        return sentence
    sentence += f" The model expects about {len(chances) - sum(chances):,.0f} of those to have failed."
    caution = "The model's probability is not trusted, so what it flags is a guess."
    return sentence if data.training.probability_trusted else f"{caution} {sentence}"


def _suspicion(attempts: Attempts, rollouts: Sequence[Rollout]) -> str:
    passing = [rollout for rollout in rollouts if attempts.passed[rollout.key]]
    failing = [rollout for rollout in rollouts if not attempts.passed[rollout.key]]

    def steps(rollout: Rollout) -> object:
        turns = tuple((tuple(map(str, turn.calls)) or turn.text, turn.user) for turn in rollout.turns)
        return turns, rollout.closing

    def writes(rollout: Rollout) -> tuple[object, ...]:
        return keys_of(write for write in attempts.writes(rollout) if write.step.arguments)

    def skips_expected(rollout: Rollout) -> bool:
        """An expected call that was tried and refused is not skipped."""
        tried = {call.name for call in rollout.calls if call.failed}
        found = differences(attempts.writes(rollout), attempts.expected(rollout) or [])
        missing = {one.name for one in found if one.kind == "missing write"} - tried
        return any(attempts.variation.get((name,), 0) < OFTEN and not is_hand_over(name) for name in missing)

    if set(map(steps, passing)) & set(map(steps, failing)):
        return "the same steps both pass and fail"
    # A grader is not suspect where the log, the patch or the answer says why it failed a run.
    failing = [one for one in failing if not (stop_of(one) or one.failed_checks or one.patch is not None)]
    failing = [one for one in failing if not by_answer(attempts, one)]
    if set(map(writes, passing)) & set(map(writes, failing)) - {()}:
        return "the same writes both pass and fail"
    if any(map(skips_expected, passing)):
        return "an attempt passes without making the expected writes"
    due = ((attempts.expected(rollout), attempts.writes(rollout)) for rollout in failing)
    if any(expected and keys_of(expected) == keys_of(made) for expected, made in due):
        return "an attempt makes the expected writes, and fails"
    return ""
