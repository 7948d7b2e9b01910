"""The explorer: a thin widget over the catalogue and the transcript."""

from collections.abc import Iterable, Mapping
from functools import cache, partial
from pathlib import Path
from typing import Any

import ipywidgets as w

from rewardlab.core.changes import Probe, standard_probes
from rewardlab.core.corpus import PARTS
from rewardlab.core.scorers import ScorerLike, as_scorer
from rewardlab.core.scores import Scores
from rewardlab.errors import InputError, unknown
from rewardlab.explorer.catalogue import NOTHING_FOUND, ORDERS, Catalogue
from rewardlab.explorer.editing import Events, Workbench
from rewardlab.explorer.transcript import Column, dialogue_html, message_html, outcome_text, parting_turn
from rewardlab.storage.reading import PathLike

_MOST_LISTED = 200  # a longer list is slow in the browser, and nobody reads it


def explore(
    scores: Scores,
    *others: Scores,
    model: ScorerLike | None = None,
    dialogue_id: str | None = None,
    order: str = ORDERS[0],
    probes: Iterable[Probe] = (),
) -> "Explorer":
    """Browse rollouts side by side, every turn coloured by its reward.

    `others` are more scorers on the same rollouts. `model`, the scorer that made `scores`, adds a
    panel to edit a response, apply a probe (yours too, in `probes`) and weigh its words.
    """
    if order not in ORDERS:
        raise unknown("order", order, ORDERS)
    if model is not None and getattr(model, "id", "") != scores.training.model_id:
        raise InputError(
            "These scores come from another model. Use explore(model.score(corpus), model=model)."
        )
    explorer = Explorer(
        Catalogue([scores, *others]), model, order, {probe.__name__: probe for probe in probes}
    )
    if dialogue_id:
        explorer.show(dialogue_id)
    return explorer


class Explorer:
    """Shows as a widget where a kernel runs, and as a static page where none does."""

    def __init__(
        self, catalogue: Catalogue, model: ScorerLike | None, order: str, probes: Mapping[str, Probe]
    ) -> None:
        self._catalogue, self._events = catalogue, Events()
        self.selection: list[str] = []  # the ids that meet the search and filters
        full = {"layout": {"width": "97%"}, "style": {"description_width": "58px"}}
        parts = set(map(catalogue.scores.part_of, catalogue.corpus.ids))
        choices = {
            "source": sorted(set().union(*catalogue.sources.values())),
            "domain": sorted(set().union(*catalogue.domains.values())),
            "split": [part for part in PARTS if part in parts],
            "outcome": catalogue.outcomes,
        }
        self.search = w.Text(placeholder="Search text or id", layout=full["layout"]).add_class("rl-search")
        self.filters = {
            name: w.Dropdown(
                description=name.title(), options=[("any", ""), *zip(values, values, strict=True)], **full
            ).add_class(f"rl-{name}")
            for name, values in choices.items()
        }
        self.order = w.Dropdown(description="Sort by", options=ORDERS, value=order, **full).add_class(
            "rl-order"
        )
        self.count = w.Label().add_class("rl-count")
        self.dialogue = w.Select(rows=10, layout=full["layout"]).add_class("rl-dialogues")
        self.rollouts = w.SelectMultiple(rows=6, layout=full["layout"]).add_class("rl-rollouts")
        self.gamma = w.FloatSlider(
            0,
            min=0,
            max=1,
            step=0.05,
            description="γ",
            layout=full["layout"],
            style={"description_width": "14px"},
        ).add_class("rl-gamma")
        self.file = w.Text("rewards", description="Save as", **full).add_class("rl-file")
        figure, page = (
            w.Button(description=text, layout={"width": "48%"}) for text in ("View as PDF", "List as HTML")
        )
        self.view = w.HTML(layout={"width": "99%"}).add_class("rl-view")
        self.workbench = None
        if model is not None:
            standard = cache(partial(standard_probes, catalogue.corpus))
            self.workbench = Workbench(
                as_scorer(model), lambda: {**standard(), **probes}, self._events, self._draw
            )

        useful = [self.filters[name] for name, values in choices.items() if len(values) > 1]
        side = [
            self.search,
            *useful,
            self.order,
            self.count,
            self.dialogue,
            w.Label("Rollouts (Ctrl-click for more)"),
            self.rollouts,
            self.gamma,
            self.file,
            w.HBox([figure, page]),
        ]
        main = [self.view, *([self.workbench.widget] if self.workbench else []), self._events.status]
        self.widget = w.HBox(
            [
                w.VBox(side, layout={"flex": "0 0 250px", "margin": "0 12px 0 0"}),
                w.VBox(main, layout={"flex": "1 1 0", "min_width": "0"}),
            ]
        ).add_class("rl-explorer")

        on, say = self._events.on, self._events.say
        on(self._list, self.search, self.order, *self.filters.values())
        on(self._open, self.dialogue)
        on(self._choose, self.rollouts)
        on(self._draw, self.gamma)
        on(lambda: say(f"Saved {self.save_figure(f'{self.file.value}.pdf').resolve()}"), figure)
        on(lambda: say(f"Saved {self.save_html(f'{self.file.value}.html').resolve()}"), page)
        with self._events.muted():
            self._list()

    def show(self, dialogue_id: str) -> None:
        """Open a dialogue, whatever the filters say."""
        self._catalogue.corpus[dialogue_id]
        with self._events.muted():
            self._fill(list(dict.fromkeys([dialogue_id, *self.selection])))

    def save_figure(self, path: PathLike) -> Path:
        """The current view as a PDF or PNG."""
        from rewardlab import plots
        from rewardlab.plots import tables

        if not (columns := self._columns()):
            raise InputError("Nothing is shown, so there is no figure to save.")
        table = tables.of_columns(columns, self.gamma.value)
        return plots.save(plots.transcript(table), path)

    def save_html(self, path: PathLike, *, ids: Iterable[str] | None = None) -> Path:
        """The dialogues in the list, or `ids`, as one HTML file that opens offline."""
        return self._catalogue.save_html(path, self.selection if ids is None else list(ids), self.gamma.value)

    def _list(self) -> None:
        filters = {name: widget.value for name, widget in self.filters.items()}
        self.selection = self._catalogue.find(self.search.value, **filters, order=self.order.value)
        cut = f", first {_MOST_LISTED} listed" if len(self.selection) > _MOST_LISTED else ""
        self.count.value = f"{len(self.selection):,} of {len(self._catalogue.corpus):,} dialogues{cut}"
        self._fill(self.selection)

    def _fill(self, ids: list[str]) -> None:
        self.dialogue.options = [(self._catalogue.title(name), name) for name in ids[:_MOST_LISTED]]
        self.dialogue.value = ids[0] if ids else None
        self._open()

    def _open(self) -> None:
        name = self.dialogue.value
        if name is None:
            self.rollouts.options = []
        else:
            pair = self._catalogue.default_rollouts(name, self.filters["source"].value)
            rollouts = {rollout.rollout_id: rollout for rollout in self._catalogue.corpus[name].rollouts}
            self.rollouts.options = [
                (f"{key} · {outcome_text(rollouts[key]).partition(',')[0]}".rstrip(" ·"), key)
                for key in dict.fromkeys([*pair, *rollouts])
            ]
            self.rollouts.value = pair
        self._choose()

    def _choose(self) -> None:
        if self.workbench:
            self.workbench.changed = None
            columns = self._columns()
            self.workbench.work_on(columns, parting_turn(columns))
        self._draw()

    def _columns(self) -> list[Column]:
        if self.dialogue.value is None:
            return []
        changed = [self.workbench.changed] if self.workbench and self.workbench.changed else []
        return self._catalogue.columns(self.dialogue.value, self.rollouts.value) + changed

    def _draw(self) -> None:
        gamma = round(self.gamma.value, 2)
        found = self.dialogue.value is not None
        self.view.value = (
            dialogue_html(self._columns(), self._catalogue.scales(gamma), gamma)
            if found
            else message_html(NOTHING_FOUND)
        )

    def _repr_mimebundle_(self, **options: Any) -> dict[str, Any]:
        hint = message_html("This is a static view. Run the cell to search, filter and edit.")
        static = {
            "text/plain": f"Explorer of {len(self._catalogue.corpus):,} dialogues",
            "text/html": self.view.value + hint,
        }
        return {**self.widget._repr_mimebundle_(**options), **static}
