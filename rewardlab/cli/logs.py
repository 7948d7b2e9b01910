"""`rewardlab inspect` and `rewardlab score`."""

import argparse
import sys
import textwrap
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from rewardlab import job
from rewardlab.agents.diagnosis.associations import findings
from rewardlab.agents.diagnosis.tasks import cause_table
from rewardlab.agents.steps.behaviours import message_of
from rewardlab.agents.steps.description import describe
from rewardlab.data import Corpus, Rollout, is_rated, masked, pass_rule, went_well
from rewardlab.data.labels import describe_label, resolve_label
from rewardlab.errors import InputError, listing
from rewardlab.evaluation.blamed import UNEXPLAINED
from rewardlab.evaluation.blaming import blame_table
from rewardlab.evaluation.trust import can_be_judged
from rewardlab.evaluation.verdicts import verdict
from rewardlab.files.writing import locked, write_csv, write_json
from rewardlab.job.outputs import diagnosis_text
from rewardlab.plots.explorer.catalogue import LIKELY_FAILED
from rewardlab.plots.explorer.pages import Page
from rewardlab.reward.model import RewardModel
from rewardlab.reward.splits import learnable
from rewardlab.runs.folder import RunFolder
from rewardlab.runs.parameters import typed

_SHOWN_TURNS = 6
_SHOWN_TOOLS = 30
_SHOWN_RUNS = 5


def _load(options: argparse.Namespace) -> Corpus:
    defaults: dict[str, Any] = {"fields": {}, "speakers": [], "writes": [], "label": None}
    given = typed({name: text for name in defaults if (text := getattr(options, name))}, defaults)
    plain = ("format", "outcomes", "pass_at", "failed", "group_by", "expected", "keep_grades")
    if options.no_join_tasks:
        given["join_tasks"] = False
    return job.load(options.data, **given, **{name: getattr(options, name) for name in plain})


def inspect(options: argparse.Namespace) -> None:
    corpus = masked(_load(options))
    lines = {"format": corpus.origin.format} | corpus.summary()
    try:
        label = resolve_label(None, corpus)
        lines |= {"label": describe_label(label), "enough?": _enough(corpus, label)}
    except InputError as error:
        label = {}
        lines["label"] = f"none. {error}"
        lines["enough?"] = "Not to train on, without an outcome. A trained model can score them."
    print(*(f"{name}: {text}" for name, text in lines.items()), sep="\n")
    print("\nWhat was guessed, and the keyword of load_corpus that changes it:")
    print(*(f"  {keyword + '=':<13}{guess}" for keyword, guess in _guesses(corpus, label)), sep="\n")
    first = corpus.rollouts[0]
    name = "Conversation" if is_rated(corpus, label) else f"Rollout {first.rollout_id} of task"
    print("", _transcript(first, name), sep="\n")


def _guesses(corpus: Corpus, label: dict[str, float]) -> Iterator[tuple[str, str]]:
    if is_rated(corpus, label):
        turns = [turn for rollout in corpus.rollouts for turn in rollout.turns]
        kinds = Counter(kind for turn in turns for kind in turn.kinds)
        labelled = sum(turn.label is not None for turn in turns)
        yield "fields", f"the kinds of reply: {listing((kind for kind, _ in kinds.most_common()), 8)}"
        yield "fields", f"{labelled:,} of {len(turns):,} replies have a turn_label, to check rewards by"
    elif label:
        rule = pass_rule(corpus, label)
        yield "pass_at", f"a pass has {rule}" if rule else "not known; causes and pass rates need it"
    grouping = corpus.grouping
    few = "; they have few wordings" if grouping.has_few_wordings else ""
    yield "group_by", f"splits keep {len(set(grouping.of.values())):,} groups whole, by {grouping.basis}{few}"
    profile, by_rollout = describe(corpus)
    if not profile.effects:
        return
    steps = [step for of_rollout in by_rollout.values() for step in of_rollout if step.effect != "reply"]
    for effect, what in (("write", "these write"), ("read", "these only read"), ("run", "these run code")):
        if names := Counter(step.name for step in steps if step.effect == effect):
            yield "writes", f"{what}: {listing((name for name, _ in names.most_common()), _SHOWN_TOOLS)}"
    failures = Counter(message_of(step.call.result) for step in steps if step.status == "failed")
    commonest = "".join(f"; {count:,} with “{message}”" for message, count in failures.most_common(3))
    yield "failed", f"{failures.total():,} of {len(steps):,} calls failed{commonest}"
    with_expected = sum(rollout.expected is not None for rollout in corpus.rollouts)
    yield "expected", f"{with_expected:,} of {len(corpus.rollouts):,} rollouts have their task's right calls"


def _enough(corpus: Corpus, label: dict[str, float]) -> str:
    """Against the tasks that a rough reward needs, and those that a dependable verdict does."""
    if is_rated(corpus, label):
        count, what = len(went_well(corpus, label)), "conversations have a rating"
        rough, dependable = 300, 1000
    elif corpus.has_repeats:
        count = len(learnable(corpus, label, True))
        what = "tasks have attempts with different outcomes"
        rough, dependable = 25, 100
    else:
        passed = list(went_well(corpus, label).values())
        count = 2 * min(sum(passed), len(passed) - sum(passed))
        what = "tasks, at one attempt each, would give as many passes as failures"
        rough, dependable = 100, 400
    if count >= dependable:
        return f"Yes: {count:,} {what}."
    answer = "Barely" if count >= rough else "No"
    return f"{answer}: {count:,} {what}. Bring about {dependable} for a dependable verdict."


def _transcript(rollout: Rollout, name: str) -> str:
    parts: list[tuple[str, object]] = [("goal", rollout.goal)]
    for turn in rollout.turns[:_SHOWN_TURNS]:
        parts += [("user", turn.user_text), ("reasoning", turn.reasoning)]
        parts.append((turn.speaker[:9] or "agent", turn.text))
        for call in turn.calls:
            parts += [("call", call), ("FAILED" if call.failed else "result", call.result)]
    if (rest := len(rollout.turns) - _SHOWN_TURNS) > 0:
        parts.append(("…", f"{rest} more turns"))
    lines = [f"{name} {rollout.dialogue_id}, {dict(rollout.metrics) or 'no outcome'}:"]
    for who, text in ((who, str(part)) for who, part in parts if part):
        lines.append(f"  {who:<10}{textwrap.shorten(text[:400], 150, placeholder='…') or text[:150]}")
    return "\n".join(lines)


def score(options: argparse.Namespace) -> None:
    model = job.model_of(options.model, options.features or "")
    corpus = _load(options)
    out = RunFolder(options.out)
    with locked(out, "scoring"):
        out.require_scores([Path(path).expanduser() for path in options.data], model.id)
        _score_into(out, model, corpus)


def _score_into(out: Path, model: RewardModel, corpus: Corpus) -> None:
    warnings = [f"Warning: {difference}" for difference in model.differences(corpus)]
    print(*(f"Note: {note}" for note in corpus.notes), *warnings, sep="\n", file=sys.stderr)
    scores = model.score(corpus)
    scores.save(out)
    judged = verdict(scores) if can_be_judged(scores) else None
    scope = "These logs have too few outcomes on tasks that training did not see."
    stored = judged.as_json() if judged else {"scope": scope, "figures": {}}
    write_json(out / "verdict.json", stored | {"in_training": model.record.verdict})

    # The report is sorted by the probability, so it is that whose verdict counts.
    standing = model.probability_standing if scores.pass_probability else model.standing
    page = Page([scores], judged=judged)
    page.notes = [standing, *warnings]
    blame = page.viewer.blame
    blamed = blame_table(blame, page.rollouts)
    runs = scores.rollouts.drop(columns=["is_reference", "label", *blamed.columns[2:]], errors="ignore")
    blamed = blamed.merge(runs).sort_values(["pass_probability", "total_reward"], kind="stable")
    page.order = LIKELY_FAILED if LIKELY_FAILED in page.catalogue.orders else page.order
    paths = (
        write_csv(blamed.assign(model_trusted=scores.training.probability_trusted), out / "blame.csv"),
        page.save(out / "report.html", page.catalogue.orders[page.order], {}, {}),
    )

    habits = findings(scores) if blame.outcomes.judged else None
    print(standing, scores, diagnosis_text(scores, cause_table(blame, page.rollouts), habits), sep="\n")
    if scores.pass_probability:
        print("The least likely to pass:")
        for row in runs.nsmallest(_SHOWN_RUNS, "pass_probability").itertuples():
            why = blame.of(blame.outcomes.by_key[row.dialogue_id, row.rollout_id])
            cause = f": {why.cause}" if why and why.cause != UNEXPLAINED else ""
            print(f"  {row.pass_probability:.2f}  {row.dialogue_id}, attempt {row.rollout_id}{cause}")
    print(judged or "", f"Wrote the scores into {out}, with {paths[0].name} and {paths[1].name}.", sep="\n")
