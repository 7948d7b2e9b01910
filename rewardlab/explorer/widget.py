"""The explorer: a thin widget over the catalogue and the view."""

import warnings
from collections.abc import Iterable, Mapping
from functools import cache, partial
from importlib.resources import files
from itertools import count
from pathlib import Path
from threading import Thread
from typing import Any, cast

import anywidget
import ipywidgets as w
import traitlets

from rewardlab.analysis.associations import CAUTION
from rewardlab.analysis.verdicts import verdict
from rewardlab.core.changes import Probe, standard_probes
from rewardlab.core.corpus import Rollout
from rewardlab.core.html import render
from rewardlab.core.scorers import ScorerLike, as_scorer
from rewardlab.core.scores import Scores
from rewardlab.errors import InputError, unknown
from rewardlab.explorer.catalogue import TAG, TO_LABEL, WIDEST_GAP, Catalogue
from rewardlab.explorer.editing import Editor, Events
from rewardlab.explorer.labelling import LabelFile
from rewardlab.explorer.pages import NOTHING_FOUND, findings_html, message_html, save_report, view_html
from rewardlab.plots.view import Column, View, number
from rewardlab.storage.reading import PathLike
from rewardlab.storage.writing import is_protected

_MAX_LISTED = 200  # a longer list is slow in the browser, and nobody reads it
_QUICK_TURNS = 20_000  # with more, the findings arrive after the explorer has opened
_TEMPLATES = files("rewardlab") / "templates"


def explore(
    scores: Scores,
    *others: Scores,
    model: ScorerLike | None = None,
    dialogue_id: str | tuple[str, str] | None = None,
    order: str = WIDEST_GAP,
    probes: Iterable[Probe] = (),
    labels: PathLike = "labels.jsonl",
) -> "Explorer":
    """Browse the findings, and rollouts side by side with every turn coloured by its reward.

    `others` are more scorers on the same rollouts. `model`, the scorer that made `scores`, adds a
    panel to edit a turn, apply a probe (yours too, in `probes`) and ask for a reward's reasons.
    `dialogue_id` is a task to open, or a rollout's key. Turns marked good or bad go to the file `labels`.
    """
    catalogue = Catalogue([scores, *others])
    if order not in catalogue.orders:
        raise unknown("order", order, catalogue.orders)
    if model is not None and getattr(model, "id", "") != scores.training.model_id:
        raise InputError(
            "These scores come from another model. Use explore(model.score(corpus), model=model)."
        )
    explorer = Explorer(
        catalogue, model, order, {probe.__name__: probe for probe in probes}, LabelFile(labels, scores.corpus)
    )
    if dialogue_id:
        explorer.show(dialogue_id)
    return explorer


class _Transcripts(anywidget.AnyWidget):
    """HTML that keeps its place when it changes, and reports clicks on its labels."""

    _esm = "".join((_TEMPLATES / name).read_text(encoding="utf-8") for name in ("view.js", "widget.js"))
    _css = (_TEMPLATES / "view.css").read_text(encoding="utf-8")
    value = traitlets.Unicode().tag(sync=True)


def _dropdown(name: str, options: Iterable[str], any_too: bool = True) -> Any:
    choices = [("any", "")] * any_too + [(option, option) for option in options]
    look = {"layout": {"width": "auto", "max_width": "260px"}, "style": {"description_width": "initial"}}
    return w.Dropdown(description=name.capitalize(), options=choices, **look).add_class(
        f"rl-{name.split()[0]}"
    )


class Explorer:
    """Shows as a widget where a kernel runs, and as a static page where none does."""

    def __init__(
        self,
        catalogue: Catalogue,
        model: ScorerLike | None,
        order: str,
        probes: Mapping[str, Probe],
        labels: LabelFile,
    ) -> None:
        self._catalogue, self._events, self._labels = catalogue, Events(), labels
        self._found: dict[str, list[Rollout]] = {}
        choices, tags = catalogue.choices(), catalogue.corpus.tags
        self.finding = w.Select(rows=1, layout={"width": "99%"}).add_class("rl-finding")
        self.caution = w.HTML(message_html("Looking for findings…"))
        self.search = w.Text(placeholder="Search text or id", layout={"width": "200px"}).add_class(
            "rl-search"
        )
        self.filters = {name: _dropdown(name, values) for name, values in choices.items()}
        self.tag, self.tag_value = _dropdown("tag", tags), _dropdown("is", ())
        self.order = _dropdown("order", catalogue.orders, any_too=False)
        self.order.value, self.count = order, w.Label().add_class("rl-count")
        self.dialogue = w.Select(rows=6, layout={"flex": "3 1 260px", "width": "auto"}).add_class(
            "rl-dialogues"
        )
        self.rollouts = w.SelectMultiple(
            rows=6, layout={"flex": "2 1 180px", "width": "auto"}, tooltip="Ctrl-click for more"
        ).add_class("rl-rollouts")
        self.gamma = w.FloatSlider(
            0, min=0, max=1, step=0.05, description="γ", style={"description_width": "14px"}
        ).add_class("rl-gamma")
        self.file = w.Text(
            "rewards",
            description="Save as",
            layout={"width": "220px"},
            style={"description_width": "initial"},
        ).add_class("rl-file")
        teach, figure, page = (
            w.Button(description=text, layout={"width": "auto"})
            for text in ("Next to label", "View as PDF", "List as HTML")
        )
        self.view = _Transcripts().add_class("rl-view")
        self.editor = None
        if model is not None:
            standard = cache(partial(standard_probes, catalogue.corpus))
            self.editor = Editor(as_scorer(model), lambda: {**standard(), **probes}, self._events, self._draw)

        useful = [
            self.filters[name] for name, values in choices.items() if len(values) > 1 - (name == "tool")
        ]
        rows = [
            [self.search, *useful, *[self.tag, self.tag_value] * bool(tags), self.order, self.count],
            [self.dialogue, self.rollouts],
            [self.gamma, teach, self.file, figure, page],
        ]
        filters, lists, tools = (w.HBox(row, layout={"flex_flow": "row wrap"}) for row in rows)
        below = [tools, *([self.editor.widget] if self.editor else []), self._events.status]
        self.widget = w.VBox([self.finding, self.caution, filters, lists, self.view, *below]).add_class(
            "rl-explorer"
        )

        on, say = self._events.on, self._events.say
        on(self._list, self.finding, self.search, self.order, self.tag_value, *self.filters.values())
        on(self._list_tag_values, self.tag)
        on(self._open, self.dialogue)
        on(self._choose, self.rollouts)
        on(self._draw, self.gamma)
        on(self._next_to_label, teach)
        on(lambda: say(f"Saved {self.save_figure(_unused(self.file.value, '.pdf'))}"), figure)
        on(lambda: say(f"Saved {self.save_html(_unused(self.file.value, '.html'))}"), page)
        self.view.on_msg(lambda _, content, __: self._events.run(partial(self._label, **content)))
        with self._events.muted():
            self._list()
        self._finder = Thread(target=self._list_findings, daemon=True)
        self._finder.start()
        if sum(map(len, catalogue.scores.rewards)) <= _QUICK_TURNS:
            self._finder.join()

    @property
    def selection(self) -> list[str]:
        """The ids that meet the search and filters."""
        return list(self._found)

    def show(self, dialogue_id: str | tuple[str, str]) -> None:
        """Open a task, or the rollout with this key. Filters that would hide it are cleared."""
        name, own = (dialogue_id, "") if isinstance(dialogue_id, str) else dialogue_id
        rollout = next((r for r in self._catalogue.corpus[name].rollouts if r.rollout_id == own), None)
        with self._events.muted():
            if name not in self._found or (rollout and rollout not in self._found[name]):
                for widget in (
                    self.search,
                    self.tag_value,
                    *self.filters.values(),
                    *[self.finding] * bool(self.finding.options),
                ):
                    widget.value = ""
            self._list(name, rollout)

    def save_figure(self, path: PathLike) -> Path:
        """The current view as a PDF, or the page of it that has the marked turn as a PNG."""
        from rewardlab.plots.style import save
        from rewardlab.plots.transcripts import transcript, transcript_pages

        if not (view := self._view()).columns:
            raise InputError("Nothing is shown, so there is no figure to save.")
        target, table = _announced(path, ".pdf"), view.table()
        return cast(
            Path,
            save(
                transcript_pages(table, next(iter(view.scales.values())))
                if target.suffix == ".pdf"
                else transcript(table),
                target,
            ),
        )

    def save_html(self, path: PathLike, *, ids: Iterable[str] | None = None) -> Path:
        """The verdict, the findings and the listed tasks, or `ids`, as one file that opens offline."""
        self._finder.join()
        catalogue, current = self._catalogue, self.dialogue.value
        listed = sorted(self.selection if ids is None else ids, key=lambda name: name != current)
        shown = {
            name: self._with_changes(map(catalogue.viewer.column, self._rollouts_of(name))) for name in listed
        }
        shown |= {current: self._view().columns} if current else {}
        can_judge = catalogue.has_outcomes and "test" in map(catalogue.scores.part_of, catalogue.corpus.ids)
        judged = verdict(catalogue.scores) if can_judge else None
        return save_report(
            catalogue,
            _announced(path, ".html"),
            listed,
            gamma=round(self.gamma.value, 2),
            shown=shown,
            judged=judged,
        )

    def _list_findings(self) -> None:
        rows = list(self._catalogue.findings.itertuples())
        lines = [
            (f"{number(row.effect)} in {row.tasks:,} tasks: {row.finding.replace('`', '')}", row.finding)
            for row in rows
        ]
        self.finding.rows, self.finding.layout.display = min(len(rows) + 1, 6), None if rows else "none"
        self.finding.options = (
            [("All tasks. Choose a finding to list its examples:", ""), *lines] if rows else []
        )
        self.caution.value = message_html(
            CAUTION if rows else "No behaviour clearly goes with failure." * self._catalogue.has_outcomes
        )

    def _list_tag_values(self) -> None:
        values = (
            sorted(set(self._catalogue.corpus.values_of(self.tag.value)) - {""}) if self.tag.value else []
        )
        self.tag_value.options = [("any", ""), *zip(values, values, strict=True)]
        self.tag_value.value = ""
        self._list()

    @property
    def _active(self) -> dict[str, str]:
        filters = {name: widget.value for name, widget in self.filters.items()}
        return filters | {"finding": self.finding.value or "", TAG + self.tag.value: self.tag_value.value}

    def _list(self, first: str = "", rollout: Rollout | None = None) -> None:
        catalogue, order = self._catalogue, self.order.value
        self._found = catalogue.find(
            self.search.value, self._active, order, {key for key, _ in self._labels.labels}
        )
        cut = f", first {_MAX_LISTED} listed" if len(self._found) > _MAX_LISTED else ""
        self.count.value = f"{len(self._found):,} of {len(catalogue.corpus):,} tasks{cut}"
        ids = self.selection[:_MAX_LISTED]
        ids = [first, *ids[:-1]] if first and first not in ids else ids
        self.dialogue.options = [(catalogue.title(name, order), name) for name in ids]
        self.dialogue.value = first or (ids[0] if ids else None)
        self._open(rollout)

    def _rollouts_of(self, name: str, including: Rollout | None = None) -> list[Rollout]:
        """The default pair, changed if need be to hold a rollout that meets the filters."""
        pair, meeting = self._catalogue.viewer.pair(name), self._found.get(name, [])
        is_ranked = self.finding.value or self.order.value == TO_LABEL
        if (
            including is None
            and meeting
            and (is_ranked or not any(one.key == other.key for one in pair for other in meeting))
        ):
            including = meeting[0]
        return self._catalogue.viewer.pair(name, including) if including else pair

    def _open(self, rollout: Rollout | None = None) -> None:
        if (name := self.dialogue.value) is None:
            self.rollouts.options = []
        else:
            pair, viewer = self._rollouts_of(name, rollout), self._catalogue.viewer
            every = {r.rollout_id: r for r in (*pair, *self._catalogue.corpus[name].rollouts)}
            self.rollouts.options = [
                (f"{Column(r, {}).title}: {viewer.outcome(r)}", key) for key, r in every.items()
            ]
            self.rollouts.value = [one.rollout_id for one in pair]
        self._choose()

    def _choose(self) -> None:
        every = (
            {r.rollout_id: r for r in self._catalogue.corpus[self.dialogue.value].rollouts}
            if self.dialogue.value
            else {}
        )
        self._columns = [self._catalogue.viewer.column(every[name]) for name in self.rollouts.value]
        if self.editor:
            self.editor.work_on(self._columns)
        self._draw()

    def _with_changes(self, columns: Iterable[Column]) -> list[Column]:
        own = list(columns)
        return own + (self.editor.changed(own) if self.editor else [])

    def _view(self) -> View:
        return self._catalogue.viewer.view(self._with_changes(self._columns), round(self.gamma.value, 2))

    def _draw(self) -> None:
        if not (view := self._view()).columns:
            self.view.value = message_html(
                "No rollout is chosen. Pick one or more." if self.dialogue.value else NOTHING_FOUND
            )
            return
        turns = [
            (x, self._catalogue.turn_of(self.finding.value, c.rollout))
            for x, c in enumerate(self._columns)
            if self.finding.value
        ]
        start = next(((x, index) for x, index in reversed(turns) if index is not None), None)
        self.view.value = view_html(
            view, words=self.search.value.split(), labels=self._labels.labels, start=start
        )

    def _label(self, step: str, label: float) -> None:
        x, index = map(int, step.split("-"))
        self._labels.toggle(self._columns[x].rollout, index, label)
        self._draw()
        self._events.say(
            f"{sum(one is not None for one in self._labels.labels.values()):,} labels are in "
            f"{self._labels.path}."
        )

    def _next_to_label(self) -> None:
        self.order.value = TO_LABEL
        self._list()

    def _repr_mimebundle_(self, **options: Any) -> dict[str, Any]:
        """The static view."""
        is_ready, view = self._catalogue.has_outcomes and not self._finder.is_alive(), self._view()
        parts = {
            "findings": findings_html(self._catalogue.findings) if is_ready else "",
            "view": view_html(view) if view.columns else "",
        }
        return {
            "text/plain": f"Explorer of {len(self._catalogue.corpus):,} tasks",
            "text/html": render("static", **parts),
        }

    def _ipython_display_(self) -> None:
        """Two outputs, since a notebook saved without its widgets shows only an error for the one that has
        them.
        """
        from IPython.display import display

        display(self._repr_mimebundle_(), raw=True)
        display({**self.widget._repr_mimebundle_(), "text/plain": ""}, raw=True)


def _unused(name: str, suffix: str) -> Path:
    stem = name.strip().removesuffix(".pdf").removesuffix(".html") or "rewards"
    return next(
        path
        for n in count(1)
        if not (path := Path(f"{stem}{f'-{n}' * (n > 1)}{suffix}").expanduser()).exists()
    )


def _announced(path: PathLike, suffix: str) -> Path:
    target = Path(path) if Path(path).suffix else Path(f"{path}{suffix}")
    if target.exists() and not is_protected(target):
        warnings.warn(f"Replacing {target}.", stacklevel=3)
    return target
