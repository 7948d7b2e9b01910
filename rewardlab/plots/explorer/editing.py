"""What if? Edited and probed copies of a rollout, scored by the model, and the parts of a turn's reward."""

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import cache
from typing import Any

from rewardlab.data.files.reading import parse_json
from rewardlab.data.formats.failures import has_failed
from rewardlab.data.privacy.masking import Mask
from rewardlab.data.rollouts import Key, Rollout
from rewardlab.data.scorers import Scorer
from rewardlab.data.turns import Call, arguments_of, text_or_json
from rewardlab.errors import InputError
from rewardlab.evaluation.edits import Probe
from rewardlab.plots.view import Column
from rewardlab.reward.model import RewardModel

_MAX_PIECES = 40  # a long reply is cut into phrases, so that the answer stays quick
_NEGLIGIBLE = 0.005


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
