"""The explorer's what-if panel: edit a response, apply a probe, see which words count."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

import ipywidgets as w

from rewardlab.core.changes import Probe
from rewardlab.core.corpus import Rollout
from rewardlab.core.scorers import Scorer
from rewardlab.explorer.transcript import Column, message_html, words_html

_MOST_PIECES = 40  # a long reply is cut into phrases, so that the answer stays quick


def word_effects(scorer: Scorer, rollout: Rollout, index: int) -> list[tuple[str, float]]:
    """Each word of a turn's response, and the reward that the turn loses without it."""
    words = rollout.turns[index].response.split()
    size = max(1, -(-len(words) // _MOST_PIECES))
    pieces = [" ".join(words[start : start + size]) for start in range(0, len(words), size)]
    texts = [pieces, *(pieces[:i] + pieces[i + 1 :] for i in range(len(pieces)))]
    whole, *without = scorer.rewards([rollout.with_turn(index, response=" ".join(text)) for text in texts])
    return [
        (piece, float(whole[index] - rewards[index])) for piece, rewards in zip(pieces, without, strict=True)
    ]


class Events:
    """Runs widget callbacks one at a time, and shows their errors, which Jupyter would hide."""

    def __init__(self) -> None:
        self.status = w.HTML().add_class("rl-status")
        self._busy = False

    def say(self, text: str) -> None:
        self.status.value = message_html(text) if text else ""

    @contextmanager
    def muted(self) -> Iterator[None]:
        """Changes that the code makes to widgets set off no callbacks."""
        before, self._busy = self._busy, True
        try:
            yield
        finally:
            self._busy = before

    def on(self, action: Callable[[], Any], *widgets: Any) -> None:
        def callback(_: object) -> None:
            if not self._busy:
                with self.muted():
                    self.say("")
                    try:
                        action()
                    except Exception as error:
                        self.say(f"That did not work. {type(error).__name__}: {error}")

        for widget in widgets:
            if isinstance(widget, w.Button):
                widget.on_click(callback)
            else:
                widget.observe(callback, "value")


class Workbench:
    """Holds at most one changed rollout, which the explorer shows beside the others."""

    def __init__(
        self,
        scorer: Scorer,
        probes: Callable[[], Mapping[str, Probe]],
        events: Events,
        redraw: Callable[[], None],
    ) -> None:
        self._scorer, self._probes, self._events, self._redraw = scorer, probes, events, redraw
        self._columns: dict[str, Column] = {}
        self.changed: Column | None = None
        narrow = {"layout": {"width": "auto"}, "style": {"description_width": "initial"}}
        self.rollout = w.Dropdown(description="Change", **narrow).add_class("rl-edit-rollout")
        self.turn = w.Dropdown(description="turn", **narrow).add_class("rl-edit-turn")
        self.probe = w.Dropdown(description="or apply a probe", options=["", *probes()], **narrow).add_class(
            "rl-probe"
        )
        self.text = w.Textarea(continuous_update=False, rows=2, layout={"width": "99%"}).add_class("rl-edit")
        self.rescore, self.explain, self.reset = (
            w.Button(description=text, layout={"width": "auto"})
            for text in ("Rescore", "Which words count?", "Undo")
        )
        self.words = w.HTML().add_class("rl-words")
        wrap = {"flex_flow": "row wrap"}
        self.widget = w.VBox(
            [
                w.HBox([self.rollout, self.turn, self.probe], layout=wrap),
                self.text,
                w.HBox([self.rescore, self.explain, self.reset], layout=wrap),
                self.words,
            ]
        )
        events.on(self._start_again, self.rollout, self.reset)
        events.on(self._load_turn, self.turn)
        events.on(self._edit, self.text, self.rescore)
        events.on(self._apply_probe, self.probe)
        events.on(self._explain, self.explain)

    def work_on(self, columns: Sequence[Column], turn: int | None) -> None:
        """Start at the last rollout shown, by default the fail, and where the rollouts part."""
        self._columns = {column.rollout.rollout_id: column for column in columns}
        self.widget.layout.display = None if columns else "none"
        self.rollout.options = list(self._columns)
        self.changed, self.probe.value = None, ""
        if columns:
            self.rollout.value = columns[-1].rollout.rollout_id
            self._list_turns(turn)

    @property
    def _current(self) -> Rollout:
        return (self.changed or self._columns[self.rollout.value]).rollout

    def _list_turns(self, turn: int | None) -> None:
        numbers = self._current.turn_numbers
        self.turn.options = numbers
        self.turn.value = turn if turn in numbers else numbers[0]
        self._load_turn()

    def _load_turn(self) -> None:
        self.text.value, self.words.value = self._current.turns[self.turn.index].response, ""

    def _start_again(self) -> None:
        self.changed, self.probe.value = None, ""
        self._list_turns(self.turn.value)
        self._redraw()

    def _edit(self) -> None:
        if self.text.value != self._current.turns[self.turn.index].response:
            self._show(self._current.with_turn(self.turn.index, response=self.text.value), "edited")

    def _apply_probe(self) -> None:
        name = self.probe.value
        if name and (changed := self._probes()[name](self._columns[self.rollout.value].rollout)):
            return self._show(changed, f"+ {name}")
        self._start_again()
        if name:
            self._events.say(
                f"The {name} probe does not apply here: it needs placeholders or a pivotal turn."
            )

    def _show(self, rollout: Rollout, how: str) -> None:
        name = next(iter(self._columns[self.rollout.value].rewards))
        shown = replace(rollout, rollout_id=f"{self.rollout.value} {how}", metrics={})
        self.changed = Column(shown, {name: self._scorer.rewards([rollout])[0]})
        self._list_turns(self.turn.value)
        self._redraw()

    def _explain(self) -> None:
        self.words.value = words_html(word_effects(self._scorer, self._current, self.turn.index))
