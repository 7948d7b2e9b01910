"""What a user changes in the explorer: edited and probed copies of a rollout, and labels."""

import csv
import json
import os
import warnings
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import Any

from rewardlab.data import Call, Corpus, Key, Notes, Rollout, arguments_of, text_or_json
from rewardlab.data.formats.failures import has_failed
from rewardlab.data.formats.joins import TRANSCRIPT, read_labels, transcript_hash
from rewardlab.data.masking import Mask
from rewardlab.data.scorers import Scorer
from rewardlab.errors import InputError, listing
from rewardlab.evaluation.edits import Probe
from rewardlab.files.reading import PathLike, parse_json, read_text
from rewardlab.plots.view import Column
from rewardlab.reward.model import RewardModel

_MAX_PIECES = 40  # a long reply is cut into phrases, so that the answer stays quick
_NEGLIGIBLE = 0.005
_COLUMNS = ("dialogue_id", "rollout_id", "turn", "label")


class Editor:
    """Holds each rollout's changes, the latest last."""

    def __init__(self, scorer: Scorer, name: str, probes: Callable[[], dict[str, Probe]], mask: Mask) -> None:
        self._mask = mask
        self._scorer = scorer
        self._name = name
        self._probes = cache(probes)
        self._changes: dict[Key, list[Column]] = defaultdict(list)

    def current(self, rollout: Rollout) -> Rollout:
        changes = self._changes[rollout.key]
        return changes[-1].rollout if changes else rollout

    def shown(self, rollout: Rollout) -> Column | None:
        """The latest change, masked. The model reads the rollout as it was logged."""
        changes = self._changes[rollout.key]
        return replace(changes[-1], rollout=self._mask.rollout(changes[-1].rollout)) if changes else None

    def form(self, rollout: Rollout, index: int) -> dict[str, Any]:
        """A turn's text and calls as they can be edited, and the probes that apply to its rollout."""
        current = self.current(rollout)
        turn = self._mask.rollout(current).turns[index]
        return {
            "text": turn.text,
            "calls": list(map(_as_fields, turn.calls)),
            "probes": [name for name, probe in self._probes().items() if probe(current) is not None],
        }

    def edit(self, rollout: Rollout, index: int, text: str, calls: Sequence[Mapping[str, Any]]) -> None:
        """`calls` are as `form` gives them. Each says in `was` which of the turn's calls it stands for."""
        current = self.current(rollout)
        old = current.turns[index]
        shown = self._mask.rollout(current).turns[index]
        both = list(zip(old.calls, shown.calls, strict=True))
        made = [
            _as_call(fields) if (was := fields.get("was")) is None else _changed(fields, *both[was])
            for fields in calls
        ]
        text = old.text if text == shown.text else text
        if (text, tuple(made)) != (old.text, old.calls):
            self._push(current.with_turn(index, text=text, calls=tuple(made)), "edited")

    def probe(self, rollout: Rollout, name: str) -> None:
        if (changed := self._probes()[name](self.current(rollout))) is None:
            raise InputError(f"The probe “{name}” does not apply to this rollout.")
        self._push(changed, f"with {name}")

    def undo(self, rollout: Rollout) -> None:
        del self._changes[rollout.key][-1:]

    def why(self, rollout: Rollout, index: int) -> list[tuple[str, float]]:
        """The named parts of a turn's reward, or what each word of its text adds."""
        current = self.current(rollout)
        if not (isinstance(self._scorer, RewardModel) and self._scorer.kind != "neural"):
            return word_effects(self._scorer, self._mask.rollout(current), index)
        parts = self._scorer.reasons(current)
        parts = parts[parts["turn"] == current.turn_numbers[index]]
        sizes = parts["amount"].abs()
        parts = parts[sizes > min(_NEGLIGIBLE, sizes.max() / 30)]  # a conversation's parts are all small
        return list(zip(parts["reason"], parts["amount"].tolist(), strict=True))

    def _push(self, changed: Rollout, change: str) -> None:
        rewards = {self._name: self._scorer.rewards([changed])[0]}
        self._changes[changed.key].append(Column(changed, rewards, "no outcome", change=change))


def _as_fields(call: Call) -> dict[str, Any]:
    return {"name": call.name, "arguments": text_or_json(call.arguments), "result": call.result or ""}


def _as_call(fields: Mapping[str, Any]) -> Call:
    """As the log's reader would take it."""
    name = fields["name"].strip()
    result = fields["result"]
    if not name:
        raise InputError("A call needs the name of its tool.")
    arguments = parse_json(fields["arguments"].strip() or "{}", f"The arguments of {name}")
    if not isinstance(arguments, dict):
        raise InputError(f'The arguments of {name} must be an object, like {{"order": 7}}.')
    stated = {key: value for key, value in arguments.items() if value is not None}
    return Call(name, stated, result, has_failed(result))


def _changed(fields: Mapping[str, Any], old: Call, shown: Call) -> Call:
    """What was not touched stays: a masked credential, a pending result, the log's flag of failure."""
    before = _as_fields(shown)
    is_same = {name: fields[name] == before[name] for name in before}
    new = _as_call({**fields, "arguments": "{}"} if is_same["arguments"] else fields)
    arguments = old.arguments if is_same["arguments"] else new.arguments
    if isinstance(arguments, Mapping) and isinstance(old.arguments, Mapping):
        untouched = {key for key, value in arguments_of(shown).items() if arguments.get(key) == value}
        arguments = {**arguments} | {key: old.arguments.get(key) for key in untouched & arguments.keys()}
    answer = old if is_same["result"] else new
    return Call(new.name, arguments, answer.result, answer.failed)


def word_effects(scorer: Scorer, rollout: Rollout, index: int) -> list[tuple[str, float]]:
    """Each word of a turn's reply, and the reward that the turn loses without it."""
    words = rollout.turns[index].text.split()
    size = max(1, -(-len(words) // _MAX_PIECES))
    pieces = [" ".join(words[start : start + size]) for start in range(0, len(words), size)]
    texts = [pieces, *(pieces[:i] + pieces[i + 1 :] for i in range(len(pieces)))]
    whole, *without = scorer.rewards([rollout.with_turn(index, text=" ".join(text)) for text in texts])
    losses = (float(whole[index] - rewards[index]) for rewards in without)
    return list(zip(pieces, losses, strict=True))


class LabelFile:
    """Each line holds a hash of its transcript, so the labels of other logs in the same file do not apply."""

    def __init__(self, path: PathLike, corpus: Corpus) -> None:
        self.path = Path(path)
        if self.path.suffix not in (".jsonl", ".csv"):
            raise InputError(f"{path}: labels are kept in a file that ends in .jsonl or .csv.")
        self._corpus = corpus
        self._read: tuple[object, dict[Key, dict[int, float | None]]] = (None, {})
        _ = self.labels  # a damaged file is refused now

    @property
    def labels(self) -> dict[Key, dict[int, float | None]]:
        """Read again whenever the file has changed, since another explorer may write to it."""
        stamp = (self.path.stat().st_mtime_ns, self.path.stat().st_size) if self.path.exists() else None
        if stamp != self._read[0]:
            with warnings.catch_warnings(action="ignore"):
                self._read = stamp, read_labels(self._corpus, self.path, Notes()) if stamp else {}
        return self._read[1]

    def put(self, rollout: Rollout, index: int, label: float | None) -> None:
        """None takes a label back, and the log's own then stands. It is on the disk on return."""
        row = dict(zip(_COLUMNS, (*rollout.key, rollout.turn_numbers[index], label), strict=True))
        self._append(row | {TRANSCRIPT: transcript_hash(rollout)})

    def _append(self, row: dict[str, object]) -> None:
        old = read_text(self.path) if self.path.exists() else ""
        header = next(csv.reader(old.splitlines()), list(row))
        if self.path.suffix == ".csv" and not set(_COLUMNS) <= set(header):
            advice = "Choose another file for labels."
            raise InputError(f"{self.path} lacks one of the columns {listing(_COLUMNS)}. {advice}")
        self.path.parent.mkdir(parents=True, exist_ok=True)
        with self.path.open("a", encoding="utf-8", newline="") as file:
            if old and not old.endswith("\n"):
                file.write("\n")
            if self.path.suffix == ".jsonl":
                file.write(json.dumps(row) + "\n")
            else:
                csv.writer(file).writerows([*([] if old else [header]), [row.get(name) for name in header]])
            file.flush()
            os.fsync(file)
