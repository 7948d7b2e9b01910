"""The native format, read and written: JSON Lines, with a rollout on each line."""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import fields, replace
from itertools import pairwise
from typing import Any

from rewardlab.data import Call, Corpus, Notes, Rollout, Turn
from rewardlab.data.formats.endings import declared_writes, ending_of, expected_calls, usage_of
from rewardlab.data.formats.fields import OWN_IDS
from rewardlab.data.formats.metrics import Reading, is_outage, read_metrics, without_outage
from rewardlab.data.formats.readers import Format, Placed
from rewardlab.data.formats.records import Record, as_list, as_number, as_structure, as_text, is_empty, nested
from rewardlab.data.origin import LASTING
from rewardlab.data.tasks import repeats_under_own_ids
from rewardlab.data.turns import NO_REPLY, RESULT, UNKNOWN_USAGE, Observation, as_observations, results_of
from rewardlab.errors import InputError
from rewardlab.files.reading import PathLike
from rewardlab.files.writing import write_json_lines

# On a saved corpus's first line.
COUNT = "_rollouts"
OUTCOMES = "_outcomes"
STATED = "_stated"
DECLARED = "_declared_writes"
TURN_FIELDS: list[str] = "user state human_state act domains number kind label pivotal calls".split()
TURN_FIELDS += "reasoning speaker usage messages".split()
_TURN_KEYS = {"response", "turn", "turn_label", "domain", *TURN_FIELDS} - {"number"}
_DEFAULTS: dict[type, dict[str, Any]] = {
    Turn: {"response": None} | {name: getattr(Turn(), name) for name in TURN_FIELDS},
    Rollout: {field.name: field.default for field in fields(Rollout)} | {"tags": {}},
}


def check_whole(records: Sequence[Record], name: str) -> None:
    """A saved corpus states its size, since a file cut at a line's end looks whole."""
    stated = sum(count for _, values in records if type(count := values.get(COUNT)) is int)
    if len(records) < stated:
        raise InputError(
            f"{name} was saved with {stated:,} rollouts, and holds {len(records):,}: it was cut short. "
            f'Copy it again, or if you removed lines on purpose, remove "{COUNT}" from its first line.'
        )


def native_rollout(record: Record, notes: Notes) -> Rollout:
    place, values = record
    turns = nested(values.get("turns"))
    if not isinstance(turns, list) or not all(isinstance(turn, Mapping) for turn in turns):
        raise InputError(f'{place}: "turns" must be a list like [{{"user": "...", "response": "..."}}].')
    read = []
    for index, turn in enumerate(turns):
        if not turn.keys() & {"response", "calls"}:
            raise InputError(f'{place}, turn {index}: no "response". Add one; it may be "".')
        for key in turn.keys() - _TURN_KEYS:
            notes.add("Fields of turns not read", key, once=True)
        named = {"turn_label": turn.get("label"), "domains": turn.get("domain"), **turn}
        read.append(read_turn(Record(f"{place}, turn {index}", named)))
    turns.clear()  # or a large file would be held twice, as records and as rollouts
    return from_stored(rollout_of(record, in_order(read, place)))


def rollout_of(record: Record, turns: Sequence[Turn]) -> Rollout:
    """A rollout, as yet without metrics, from the fields that every format shares."""
    place, values = record
    if not (dialogue_id := record.text("dialogue_id")):
        raise InputError(f"{place}: dialogue_id is empty. Name the task on every line or row.")
    return Rollout(
        dialogue_id=dialogue_id,
        rollout_id=record.text("rollout_id"),
        source=record.text("source"),
        goal=as_structure(values.get("goal")),
        is_reference=bool(as_number(values.get("is_reference"), "is_reference", place)),
        closing=as_text(values.get("closing")),
        turns=tuple(turns),
        expected=expected_calls(values, place),
        **ending_of(values, turns),
    )


def read_turn(record: Record) -> Turn:
    place, values = record
    number, label, pivotal = (
        None if values.get(name) is None else as_number(values[name], name, place)
        for name in ("turn", "turn_label", "pivotal")
    )
    if number is not None and (number < 0 or not number.is_integer()):
        raise InputError(f"{place}: turn is {values['turn']!r}. Number turns 0, 1, 2 and so on.")
    domains = nested(values.get("domains"))
    if not is_empty(domains) and not isinstance(domains, list):
        domains = as_text(domains).replace(",", " ").split()
    return Turn(
        response=as_text(values.get("response")),
        user=as_text(values.get("user")),
        state=as_structure(values.get("state")),
        human_state=None if values.get("human_state") is None else as_structure(values["human_state"]),
        act=as_text(values.get("act")),
        domains=None if is_empty(domains) else tuple(map(as_text, domains)),
        number=None if number is None else int(number),
        kind=as_text(values.get("kind")),
        label=label,
        pivotal=None if pivotal is None else bool(pivotal),
        calls=tuple(_read_call(call, place) for call in as_list(values.get("calls"))),
        reasoning=as_text(values.get("reasoning")),
        speaker=as_text(values.get("speaker")),
        usage=usage_of(values["usage"]) if "usage" in values else UNKNOWN_USAGE,
        messages=values["messages"] if isinstance(values.get("messages"), list) else None,
    )


def _read_call(call: Any, place: str) -> Call:
    if not isinstance(call, dict) or "name" not in call:
        example = '{"name": "find", "arguments": {}, "result": "..."}'
        raise InputError(f"{place}: a call must be like {example}.")
    arguments = given if isinstance(given := call.get("arguments", {}), dict) else as_text(given)
    result = None if call.get("result") is None else as_text(call["result"])
    failed = bool(as_number(call.get("failed"), "failed", place))
    return Call(as_text(call["name"]), arguments, result, failed)


def in_order(turns: Sequence[Turn], place: str) -> Sequence[Turn]:
    """Turns sorted by their numbers, if they have them."""
    numbers = [turn.number for turn in turns if turn.number is not None]
    if numbers and len(numbers) < len(turns):
        raise InputError(f"{place}: only some turns of this rollout are numbered. Number them all.")
    if len(set(numbers)) < len(numbers):
        raise InputError(
            f"{place}: this rollout has turn {Counter(numbers).most_common(1)[0][0]} twice. Remove one, "
            "or give each attempt its own rollout_id."
        )
    return sorted(turns, key=lambda turn: turn.number or 0)


def counted_from_zero(rollouts: Sequence[Rollout], name: str, notes: Notes) -> list[Rollout]:
    """Keep a turn's number only where it marks a gap. A file that counts from 1 is shifted."""
    first = int(min((r.turns[0].number or 0 for r in rollouts), default=0) == 1)
    if first:
        notes.add("Files whose turns counted from 1, and now count from 0", name)
    result = []
    for rollout in rollouts:
        if rollout.turns[0].number is not None:
            numbers = [number - first for number in rollout.turn_numbers]
            gaps = [None if now == last + 1 else now for last, now in pairwise([-1, *numbers])]
            if any(gaps):
                notes.add("Rollouts that lack a turn; the others keep their numbers", "/".join(rollout.key))
            turns = (replace(turn, number=gap) for turn, gap in zip(rollout.turns, gaps, strict=True))
            rollout = replace(rollout, turns=tuple(turns))
        result.append(rollout)
    return result


def without_reply(rollout: Rollout, place: str, notes: Notes) -> Rollout:
    """A run that ended before its first reply counts too. No trainer learns the empty turn that it gets."""
    notes.add("Runs that ended before their first reply", place)
    asked = [{"role": "user", "content": rollout.closing}] if rollout.closing else []
    messages: list[Mapping[str, Any]] = [*asked, {"role": "assistant", "content": "", "weight": 0}]
    return replace(rollout, turns=(Turn(user=rollout.closing, kind=NO_REPLY, messages=messages),), closing="")


def from_stored(rollout: Rollout) -> Rollout:
    """A rollout whose turns were stored as rendered text, with results told from the user's words again."""
    turns = list(rollout.turns)
    if not rollout.calls and not all(_is_normal(entry) for turn in turns for entry in turn.messages or ()):
        from rewardlab.data.formats.chat import with_recovered_calls

        turns = with_recovered_calls(rollout)
    results: list[Observation] = []
    for index, turn in enumerate(turns):
        if RESULT in (seen := turn.user):
            strays = [one.get("content") for one in turn.messages or () if one.get("role") == "tool"]
            known = [*results, *(Observation(as_text(text), is_result=True) for text in strays)]
            turns[index] = replace(turn, observations=tuple(as_observations(seen, known)))
        if turn.calls:
            results = results_of(turn.calls)
    return replace(rollout, turns=tuple(turns))


def _is_normal(entry: Any) -> bool:
    keys = {"role", "content", "weight", "token_ids", "prompt_token_ids"}
    is_plain = isinstance(entry, dict) and entry.keys() <= keys and isinstance(entry.get("content"), str)
    return is_plain and entry.get("role") in ("system", "user", "assistant", "tool")


def rollouts(records: Sequence[Record], reading: Reading) -> Placed:
    return measured(records, reading, lambda record: native_rollout(record, reading.notes))


def measured(records: Sequence[Record], reading: Reading, read: Callable[[Record], Rollout]) -> Placed:
    """Of records that each hold a whole run: its rollout, with its metrics and tags."""
    for record, (metrics, tags) in zip(records, read_metrics(records, reading), strict=True):
        rollout = read(record)
        if is_outage(record.values):
            metrics = without_outage(metrics, record.place, reading.notes)
            if not (rollout.turns or rollout.closing or metrics):  # the agent was never asked
                reading.unstarted.append(rollout.dialogue_id)
                continue
        reading.writes.update(declared_writes(record.values))
        tags = {name: tag for name, tag in tags.items() if name not in OWN_IDS or tag not in rollout.key}
        yield record.place, replace(rollout, metrics=metrics, tags=tags)


FORMAT = Format(rollouts=rollouts)


def save_corpus(corpus: Corpus, path: PathLike) -> None:
    """Write the native JSON Lines file, which `load_corpus` reads back equal.

    Args:
        corpus: The rollouts to write.
        path: The file, whose name should end in .jsonl.

    Example:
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
