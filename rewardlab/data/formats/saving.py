"""Writing the native format, which `native.py` reads."""

from dataclasses import fields
from typing import Any

from rewardlab.data.corpus import Corpus
from rewardlab.data.files.reading import PathLike
from rewardlab.data.files.writing import write_json_lines
from rewardlab.data.formats.native import COUNT, DECLARED, OUTCOMES, STATED, TURN_FIELDS
from rewardlab.data.origin import LASTING
from rewardlab.data.rollouts import Rollout
from rewardlab.data.tasks import repeats_under_own_ids
from rewardlab.data.turns import Turn

_DEFAULTS: dict[type, dict[str, Any]] = {
    Turn: {"response": None} | {name: getattr(Turn(), name) for name in TURN_FIELDS},
    Rollout: {field.name: field.default for field in fields(Rollout)} | {"tags": {}},
}


def save_corpus(corpus: Corpus, path: PathLike) -> None:
    """Write the native JSON Lines file, which `load_corpus` reads back equal.

    Parameters
    ----------
    corpus : The rollouts to write.
    path : The file, whose name should end in .jsonl.

    Examples
    --------
    >>> import rewardlab as rl
    >>> path = getfixture("tmp_path") / "demo.jsonl"
    >>> rl.save_corpus(rl.demo_corpus(dialogues=2), path)
    >>> len(rl.load_corpus(path))
    2
    """
    origin = corpus.origin
    about = {OUTCOMES: origin.outcomes, STATED: kept_options(corpus), DECLARED: origin.declared_writes}
    header = {COUNT: len(corpus.rollouts)} | {name: value for name, value in about.items() if value}
    write_json_lines(path, (as_record(r) | ({} if i else header) for i, r in enumerate(corpus.rollouts)))


def kept_options(corpus: Corpus) -> dict[str, Any]:
    options = {name: value for name in LASTING if (value := getattr(corpus.given, name)) is not None}
    if repeats_under_own_ids(corpus.rollouts):  # as one source's part of a larger corpus may
        options.setdefault("join_tasks", False)
    return options


def as_record(rollout: Rollout) -> dict[str, Any]:
    turns = [stated_fields(turn) for turn in rollout.turns]
    if any(turn.number is not None for turn in rollout.turns):
        for turn, number in zip(turns, rollout.turn_numbers, strict=True):
            turn.pop("number", None)
            turn["turn"] = number
    record = stated_fields(rollout) | {"turns": turns, "metrics": dict(rollout.metrics)}
    return {"expected_actions" if name == "expected" else name: value for name, value in record.items()}


def stated_fields(value: Turn | Rollout) -> dict[str, Any]:
    """The fields that differ from their defaults, as JSON can hold them."""
    given = {name: getattr(value, name) for name in _DEFAULTS[type(value)]}
    stated = {name: item for name, item in given.items() if item != _DEFAULTS[type(value)][name]}
    for name in stated.keys() & {"calls", "expected"}:
        stated[name] = [{slot: getattr(call, slot) for slot in call.__slots__} for call in stated[name]]
    if "usage" in stated:
        stated["usage"] = {name: used for name, used in stated["usage"]._asdict().items() if used is not None}
    return stated
