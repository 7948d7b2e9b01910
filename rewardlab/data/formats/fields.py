"""Which of a file's fields is which: the usual names, and the user's own mapping."""

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from difflib import get_close_matches
from functools import lru_cache
from typing import Any

from rewardlab.data import unique
from rewardlab.data.formats.records import Record, as_text, is_empty, nested
from rewardlab.errors import InputError, listing, unknown

Fields = Mapping[str, str]

# Each field's other names, the most trusted first.
_ALIASES = {
    "dialogue_id": "dialog_id dial_id task_id instance_id problem_id prompt_id question_id example_id "
    "query_id query_index question_index task_index task_name case_id test_id group_id",
    "rollout_id": "trial trial_id attempt attempt_id sample_id episode_id sample_index",
    "source": "model agent model_name",
    "goal": "system system_prompt",
    "expected_actions": "expected_calls expected_tool_calls",
    "role": "speaker sender from author",
    "messages": "conversations conversation traj trajectory chat_history",
    "prompt": "input instruction question",
    "turn": "turn_id turn_num turn_index turn_number",
    "user": "observation",
    "response": "reply completion",
    "domains": "domain",
}
_WITH_ONE_NAME = "is_reference closing metrics tags step_labels tools turns chosen rejected state act".split()
_WITH_ONE_NAME += "kind turn_label pivotal answer patch expected_answer expected_patch stop_reason".split()
_WITH_ONE_NAME += ["failed_checks", "usage"]
OWN_IDS = ("conversation_id", "session_id", "trace_id", "thread_id", "chat_id", "trajectory_id", "id", "uuid")
# As dialogue_id: every rollout is a task; ids count within their file.
EACH_ROW = "@row"
EACH_FILE = "@file"
FIELDS = (*_ALIASES, *_WITH_ONE_NAME)
METRIC_NAMES = set("success match bleu reward score passed pass resolved correct outcome rank label".split())
_ABSENT = object()


@lru_cache(maxsize=4096)
def squeezed(name: str) -> str:
    """`Dialogue ID`, `dialogue-id` and `dialogueId` are one name."""
    return re.sub(r"[\W_]+", "", name.lower())


_SPELLINGS = {field: [squeezed(n) for n in (field, *_ALIASES.get(field, "").split())] for field in FIELDS}
_KNOWN = METRIC_NAMES.union(*_SPELLINGS.values(), map(squeezed, OWN_IDS[:-2]))


def is_known(name: str, fields: Fields) -> bool:
    return squeezed(name) in _KNOWN or squeezed(name) in map(squeezed, fields.values())


def check_fields(fields: object) -> None:
    if not isinstance(fields, Mapping) or not all(isinstance(x, str) for x in (*fields, *fields.values())):
        example = '{"dialogue_id": "task.id"}'
        raise InputError(f"fields must map names to names, like {example}, not {fields!r}.")
    for name in fields:
        # Any other key names a metric, so a near miss is most likely a slip.
        if name not in FIELDS and get_close_matches(name, FIELDS, cutoff=0.88):
            raise unknown("field", name, FIELDS)


def standardize(records: Sequence[Record], fields: Fields, name: str) -> list[Record]:
    """The records with their fields under rewardlab's names, and all others in snake case."""
    fields = {field: path for field, path in fields.items() if path not in (EACH_ROW, EACH_FILE)}
    mapped = {
        field.removeprefix("metrics."): [_look_up(record.values, path) for record in records]
        for field, path in fields.items()
    }
    for path, column in zip(fields.values(), mapped.values(), strict=True):
        if all(value is _ABSENT for value in column):
            raise InputError(f"{name} has no field {path!r}. It has: {found_fields(records)}.")
    taken = {squeezed(path) for path in fields.values()} | set(map(squeezed, mapped))
    keys = dict.fromkeys(key for record in records for key in record.values)
    renamed = _renaming([key for key in keys if squeezed(key) not in taken], set(mapped), name)
    for key in renamed:
        if squeezed(key) == "system" and _are_names([record.values.get(key) for record in records]):
            renamed[key] = "system_name" if "source" in (*renamed.values(), *mapped) else "source"
    standard = []
    for row, (place, values) in enumerate(records):
        named = {field: column[row] for field, column in mapped.items() if column[row] is not _ABSENT}
        others = {renamed[key]: values[key] for key in values if key in renamed}
        standard.append(Record(place, others | named))
    return standard


def _are_names(column: Sequence[Any]) -> bool:
    """Whether a field called `system` holds the names of systems, and not their prompts."""
    values = {as_text(value).strip() for value in column} - {""}
    words = 3 if len(values) > 1 else 1
    return bool(values) and all(
        len(value) <= 60
        and len(value.split()) <= words
        and value[-1] not in ".!?:。"
        and not re.match(r"(?i)(you|be|answer|act) ", value)
        for value in values
    )


def _renaming(keys: Sequence[str], mapped: set[str], name: str) -> dict[str, str]:
    spelled: dict[str, str] = {}
    for key in keys:
        if (other := spelled.setdefault(squeezed(key), key)) != key and squeezed(key):
            raise InputError(f"{name} has both {other!r} and {key!r}. Spell that field one way.")
    renamed = {key: re.sub(r"[\s-]+", "_", key.strip().lower()) for key in keys}
    for id_field in OWN_IDS:
        if (key := spelled.get(squeezed(id_field), "_"))[0] != "_":
            renamed[key] = id_field
    for field, spellings in _SPELLINGS.items():
        if field not in mapped and (present := [spelled[s] for s in spellings if s in spelled]):
            renamed[present[0]] = field
    return renamed


def _look_up(values: Any, path: str) -> Any:
    """The value at a dotted path, such as `task.id` or `choices.0.text`."""
    values = nested(values)
    if isinstance(values, list):
        values = {str(i): item for i, item in enumerate(values)}
    if not isinstance(values, Mapping):
        return _ABSENT
    by_name = {squeezed(key): value for key, value in values.items()}
    if squeezed(path) in by_name:
        return by_name[squeezed(path)]
    head, _, rest = path.partition(".")
    return _look_up(by_name.get(squeezed(head)), rest) if rest else _ABSENT


def names_in(records: Iterable[Record]) -> list[str]:
    return unique(name for record in records for name in record.values)


def found_fields(records: Sequence[Record]) -> str:
    return listing(dict.fromkeys(p for record in records[:50] for p in _paths(record.values, 3)), 30)


def _paths(values: Mapping[str, Any], depth: int) -> Iterator[str]:
    for key, value in values.items():
        if isinstance(value, Mapping) and value and depth > 1:
            yield from (f"{key}.{path}" for path in _paths(value, depth - 1))
        else:
            yield key


def own_id(values: Mapping[str, Any]) -> str:
    """The id that a log gives one conversation."""
    return next((as_text(values[name]).strip() for name in OWN_IDS if not is_empty(values.get(name))), "")
