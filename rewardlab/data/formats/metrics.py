"""Sorting a file's other fields into metrics, which are numbers, and tags, which are short text."""

import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from rewardlab.data import Notes
from rewardlab.data.formats import records
from rewardlab.data.formats.fields import FIELDS, METRIC_NAMES, Fields
from rewardlab.data.formats.readers import Reader
from rewardlab.data.formats.records import Record, as_text, at, is_empty, nested
from rewardlab.data.labels import RANK_METRIC, is_outcome
from rewardlab.data.masking import is_secret_name
from rewardlab.errors import InputError

UNREAD = "Fields not read; to use one, pass fields={'success': NAME} or the like"
MAX_TAG_LENGTH = 100
# Columns of `Scores.rollouts`, which a metric must not hide.
_RENAMED = {"label": "outcome", "rank": RANK_METRIC}
_RENAMED |= {name: f"logged_{name}" for name in ("total_reward", "pass_probability")}
_ANSWERS = ("answer", "target", "ground_truth", "pred", "prediction", "gold", "extracted_answer")
# Numbers that name or date a rollout, and do not measure it.
_BOOKKEEPING = re.compile(
    r"(.*_)?(id|index|idx|seed|timestamp|created|date|at|version|release|year|month|week|day|step|epoch)"
    r"|error|temperature|top_p|max_(\w+_)?tokens|stream"
)

# The name of an exception that no agent can cause, or a message that opens with such a fault.
_INFRASTRUCTURE = re.compile(
    r"""infra(?:structure)?[ _-]?(?:error|fail)
    |^(?:[\w.]+\.)?\w*(?:connect(?:ion)?|ratelimit|api(?:timeout|status)?|serviceunavailable|internalserver
        |badgateway|authentication|overloaded|sandbox|docker|container|daytona|environment(?:start|build|setup)
        |agentsetup|verifier|rewardfile|readtimeout|remoteprotocol|ssl|network|cancelled)\w*(?:error|exception)\b
    |^(?:\w*(?:error|exception)\W+(?:code\W+)?)?(?:the\ )?(?:
        (?:http\ )?(?:429|50[0234]|529)\b(?!\ [a-z]+\ (?:instead|were))
        |connection\ (?:error|refused|reset|aborted|lost|timed\ out)
        |rate[ _-]?limit(?:ed|\ exceeded|\ reached|\W*$)
        |(?:api|network|internal\ server|provider)\ (?:error|outage|timeout|down|unavailable)(?:\W*$|\ ?[:(])
        |service\ unavailable|overloaded|(?:invalid|missing)\ api\ key|no\ space\ left|insufficient[ _]quota
        |(?:sandbox|docker|container|environment|worker|grader|verifier)(?:\ \w+)?
            \ (?:did\ not\ start|failed\ to\ (?:start|build)|crashed|died|unavailable|unreachable))
    """,
    re.IGNORECASE | re.VERBOSE | re.MULTILINE,
)
MetricsAndTags = tuple[dict[str, float], dict[str, str]]  # of one record
_ENDINGS = ("error", "termination_reason", "status", "exit_status", "stop_reason")


@dataclass(frozen=True)
class Reading:
    """What the user asked of `load_corpus`, and what the readers found on the way."""

    fields: Fields = field(default_factory=dict)
    speakers: Collection[str] = ()
    reader: Reader | None = None
    notes: Notes = field(default_factory=Notes)
    outcomes: set[str] = field(default_factory=set)  # metrics whose values say that they are outcomes
    formats: dict[str, None] = field(default_factory=dict)
    writes: dict[str, bool] = field(default_factory=dict)  # what the log declares of its tools
    unstarted: list[str] = field(default_factory=list)  # the task of each trial that never began
    stated: dict[str, Any] = field(default_factory=dict)  # the keywords that a saved corpus was read with

    @property
    def declared(self) -> list[str]:
        """The metrics that `fields` names."""
        return [key.removeprefix("metrics.") for key in self.fields if key not in FIELDS]


def read_metrics(rows: Sequence[Record], reading: Reading) -> list[MetricsAndTags]:
    """The metrics and the tags of each record.

    A metric is an entry of `metrics`, a field with a usual or declared name, or any other field that
    mostly holds numbers. The fields of `metadata` count as the record's own.
    """
    columns: dict[str, dict[int, Any]] = {}
    certain = {*METRIC_NAMES, *reading.declared}
    by_record: list[MetricsAndTags] = [({}, {}) for _ in rows]
    for i, (place, values) in enumerate(rows):
        given = {} if is_empty(values.get("metrics")) else nested(values["metrics"])
        if not isinstance(given, Mapping):
            raise InputError(f'{place}: "metrics" must be an object, like {{"success": 1}}.')
        certain.update(given)
        inner = nested(values.get("metadata"))
        others = {**inner, **values, "metadata": None} if isinstance(inner, Mapping) else values
        for name, value in ({k: v for k, v in others.items() if k not in FIELDS} | dict(given)).items():
            if not name.startswith(("_", "unnamed")) and not is_empty(value):
                columns.setdefault(name, {})[i] = value
        tags = nested(values.get("tags"))
        if not isinstance(tags, Mapping):
            tags = {"tags": ", ".join(map(as_text, tags)) if isinstance(tags, list) else tags}
        by_record[i][1].update({name: as_text(value) for name, value in tags.items() if _is_short(value)})

    for name, column in columns.items():
        if name not in certain and not _looks_like_metric(name, column.values()):
            short = {i: as_text(value) for i, value in column.items() if _is_short(value)}
            if len(short) < len(column):
                reading.notes.add(UNREAD, name, once=True)
            for i, text in short.items() if 2 * len(short) > len(column) else ():
                by_record[i][1][name] = text
            continue
        comma = any(map(records.has_decimal_comma, column.values()))
        stored = _stored_name(name, columns, reading.notes)
        if 2 * sum(map(records.is_verdict, column.values())) > len(column):
            reading.outcomes.add(stored)
        for i, value in column.items():
            if (number := records.as_number(value, name, rows[i].place, comma)) is None:
                continue
            if name == "rank" and number < 1:
                raise InputError(f"{rows[i].place}: rank is {value!r}. Ranks start at 1, the best.")
            by_record[i][0][stored] = 1 / number if name == "rank" else number
    return by_record


def _is_short(value: object) -> bool:
    text = as_text(value) if isinstance(value, str | int | float) else ""
    return 0 < len(text) <= MAX_TAG_LENGTH and "\n" not in text


def _looks_like_metric(name: str, column: Collection[Any]) -> bool:
    if _BOOKKEEPING.fullmatch(name) or is_secret_name(name) or name in _ANSWERS:
        return False
    start = [value for value in column if as_text(value).strip().lower() != "error"][:200]
    numbers = sum(map(records.is_number, start))
    # One word among numbers is a slip to report. Among pass and fail, it may be a third kind of ending.
    is_plain = is_outcome(name) or numbers == len(start) or not any(map(records.is_verdict, start))
    return 2 * numbers > len(start) and is_plain


def _stored_name(name: str, others: Collection[str], notes: Notes) -> str:
    stored = _RENAMED.get(name, name)
    if name in FIELDS or (stored != name and stored in others):
        stored = f"metric_{name}"
    if stored != name:
        notes.add("Metrics renamed", f"{name} is now {stored}", once=True)
    return stored


def without_outage(metrics: dict[str, float], place: str, notes: Notes) -> dict[str, float]:
    """The metrics of a trial that the infrastructure ended: none, unless it was still graded above 0."""
    if any(value > 0 for name, value in metrics.items() if is_outcome(name)):
        return metrics
    notes.add("Trials that ended in an error of the infrastructure, whose metrics count as missing", place)
    return {}


def is_outage(values: Mapping[str, Any]) -> bool:
    """Whether the infrastructure ended a trial. Its logged reward of 0 then says nothing about the agent."""
    endings = [*map(values.get, _ENDINGS), at(nested(values.get("info")), "error")]
    return any(_INFRASTRUCTURE.search(as_text(ending)[-2000:]) for ending in endings)
