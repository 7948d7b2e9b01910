"""The explorer's page as data, which one script draws in a notebook and in a saved report."""

import base64
import gzip
import json
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any

import pandas as pd
from markdown_it import MarkdownIt
from markupsafe import Markup

from rewardlab.agents.diagnosis.associations import CAUTION
from rewardlab.agents.diagnosis.tasks import pass_rate_sentence
from rewardlab.agents.steps.description import Description
from rewardlab.data import Rollout, Scores, Turn
from rewardlab.data.memory import without_collecting
from rewardlab.data.multiwoz.slots import describe_goal
from rewardlab.display import macros, number, render, with_code
from rewardlab.evaluation.trust import can_be_judged
from rewardlab.evaluation.verdicts import Verdict, verdict
from rewardlab.files.reading import PathLike
from rewardlab.files.writing import write_text
from rewardlab.plots.explorer import catalogue
from rewardlab.plots.explorer.catalogue import LOWEST, WIDEST_GAP, Catalogue, Json
from rewardlab.plots.explorer.editing import LabelFile
from rewardlab.plots.view import PREVIEW, Column, View, Viewer
from rewardlab.progress import progress_bar

MAX_SAVED_TURNS = 50_000
# Blame reads every step of a corpus. A page of more turns than this opens first, and is diagnosed then.
MAX_TURNS_AT_ONCE = 10_000
_FIRST_RUNS = 200
_STATIC_ROWS = 5
_WORD_REACH = 0.3  # of the scale of turns' rewards, at which a word has the full colour
_PACKED_FROM = 4 * 2**20  # bytes
_LONGEST_MARKDOWN = 4000  # characters; longer text is folded
_HAS_MARKDOWN = re.compile(r"`|\*\*\w|^(#+|[-*]|\d+\.) ", re.MULTILINE)
_MARKDOWN = MarkdownIt("zero", {"breaks": True}).enable("fence backticks list heading newline table".split())
_BOLD = re.compile(r"<code[^>]*>[^<]*</code>|(?<!\w)\*\*(\w[^*<\n]*)\*\*")


class Page:
    """Runs are named by their index in the corpus, so a message means the same whenever it arrives."""

    def __init__(
        self, scorers: Sequence[Scores], behaviours: Any = None, judged: Verdict | None = None
    ) -> None:
        self.viewer = Viewer(scorers, behaviours)
        self.catalogue = Catalogue(self.viewer)
        self.scores = scorers[0]
        self.judged = judged
        self.rollouts = self.viewer.scores.corpus.rollouts  # masked
        self.index_of = {rollout.key: index for index, rollout in enumerate(self.rollouts)}
        self.order = LOWEST if self.viewer.is_rated else WIDEST_GAP
        self.notes: Sequence[str] = ()  # shown before the corpus's own
        self.labels: LabelFile | None = None  # in a notebook, the file that clicks write to
        self.word_rewards: Callable[[Rollout], Sequence[Json]] | None = None  # of the chat kind

    def overview(self, runs: Iterable[int] | None = None) -> Json:
        """The list, and the line on top. It needs no diagnosis, so it is quick."""
        listed = range(len(self.rollouts)) if runs is None else list(runs)
        entries = {index: self.catalogue.entry(index) for index in listed}
        orders = self.catalogue.orders
        return {
            "headline": self.headline,
            "notes": [*self.notes, *self.viewer.scores.corpus.notes],
            "runs": entries,
            "is_rated": self.viewer.is_rated,
            "orders": {name: [i for i in order if i in entries] for name, order in orders.items()},
            "order": self.order,
            "sorted_by": {
                order: {"name": name, "values": {index: round(float(values[index]), 2) for index in listed}}
                for order, (name, values) in self.catalogue.sorted_by.items()
            },
            "labels": {index: given for index, given in self.own_labels().items() if index in entries},
        }

    @cached_property
    def headline(self) -> str:
        return pass_rate_sentence(self.scores)

    @without_collecting()
    def diagnosis(self) -> Json:
        """The verdict, and the causes and findings, each with its runs and the turn to open each at."""
        blame = self.viewer.blame
        blamed = {
            index: [with_code(why.cause), catalogue.as_searched(f"{why.cause}\n{why.reason}")]
            for index, rollout in enumerate(self.rollouts)
            if (why := blame.of(rollout))
        }
        bars = {"causes": catalogue.cause_rows(blame, self.rollouts)}
        bars["findings"] = catalogue.finding_rows(blame, self.index_of)
        marked = {name: [row | {"name": with_code(row["name"])} for row in bars[name]] for name in bars}
        return {"verdict": self._verdict(), **marked, "caution": CAUTION, "blamed": blamed}

    def _verdict(self) -> Json | None:
        if self.judged is None and self.viewer.has_rewards and can_be_judged(self.scores):
            self.judged = verdict(self.scores)
        return {"line": self.judged.summary, "html": self.judged._repr_html_()} if self.judged else None

    def texts(self, runs: Iterable[int]) -> Json:
        """What a search looks in. A goal stands once, since many runs share it."""
        goals: dict[str, int] = {}
        own_goals = {index: self.viewer.own_goal(self.rollouts[index]) for index in runs}
        goal_of = {index: goals.setdefault(goal, len(goals)) for index, goal in own_goals.items()}
        own = {index: catalogue.as_searched(self.catalogue.text(index)) for index in goal_of}
        return {"own": own, "goals": list(map(catalogue.as_searched, goals)), "goal_of": goal_of}

    def run(self, index: int, column: Column | None = None) -> Json:
        """One run's column, with markup for each of its turns. `column` is a changed copy of it."""
        column = column or self.viewer.column(self.rollouts[index])
        rollout = column.rollout
        parts = self._macros
        scales = self.viewer.scales() if self.viewer.has_rewards else {}
        rewards = {name: values.tolist() for name, values in column.rewards.items() if name in scales}
        cells = [
            parts.turn(turn, turn_number, {name: values[i] for name, values in rewards.items()}, scales)
            for i, (turn_number, turn) in enumerate(zip(rollout.turn_numbers, rollout.turns, strict=True))
        ]
        return {
            "head": parts.head(column, self.viewer.total(column)),
            "goal": parts.goal(describe_goal(rollout.goal)),
            "cells": cells,
            "closing": parts.heard(rollout.closing_text),
            "rewards": list(rewards.values()),
            "failed": [any(call.failed for call in turn.calls) for turn in rollout.turns],
            "blamed": column.blamed.index if column.blamed else None,
            "words": self._words(rollout),
            "is_changed": bool(column.change),
            "title": column.title,
            "patch": parts.patch(f"The patch of {column.title}", rollout.patch).strip(),
            "expected_patch": parts.patch("The expected patch", rollout.expected_patch).strip(),
        }

    def _words(self, rollout: Rollout) -> list[Json]:
        """For each turn's reply and reaction, the words that moved its reward, on a scale from −1 to 1."""
        reach = _WORD_REACH * max(max(-scale.low, scale.high) for scale in self.viewer.scales().values()) or 1

        def notable(amounts: Mapping[str, float]) -> Json:
            return {word: round(x / reach, 2) for word, x in amounts.items() if abs(x) > reach / 8}

        turns = self.word_rewards(rollout) if self.word_rewards else ()
        return [{side: notable(amounts) for side, amounts in turn.items()} for turn in turns]

    def own_labels(self) -> dict[int, list[float | None]]:
        """The user's, as the file has them now. The log's own stand in the turns."""
        return {
            self.index_of[key]: [given.get(turn) for turn in range(max(given) + 1)]
            for key, given in (self.labels.labels if self.labels else {}).items()
            if key in self.index_of and given
        }

    def view(self, index: int, other: int | None = None, changed: Column | None = None) -> View:
        """A run beside its changed copy, or beside `other`: by default, what it was compared with."""
        rollout = self.rollouts[index]
        chosen = self.viewer.column(rollout)
        if changed:
            return View([chosen, replace(changed, name=chosen.name)])
        beside = self.viewer.partner(rollout) if other is None else self.rollouts[other]
        others = [] if beside in (None, rollout) else [self.viewer.column(beside)]
        return View([*others, chosen])

    def layout(self, view: View) -> Json:
        """Which turns stand side by side, and what is marked in them."""
        seen = ({turn and _as_seen(turn) for turn in view.turns_of(row)} for row in view.rows)
        is_same = [len(view.columns) > 1 and len(turns) == 1 for turns in seen]
        runs = [self.index_of[column.rollout.key] for column in view.columns]
        layout: Json = {"runs": runs, "rows": view.rows, "same": is_same}
        blamed = view.columns[-1].blamed
        if blamed and (difference := blamed.difference):
            layout["differing"] = [str(leaf.path[0]) for leaf in difference.leaves]
            if difference.reference and (difference.step is None or blamed.basis == "expected actions"):
                title = "Missing write" if difference.step is None else "Expected"
                outline = self._macros.outline(title, difference.reference.call)
                layout["outline"] = {"row": view.row_of(difference), "html": outline}
        return layout

    def shown(self, view: View) -> Json:
        """A view's layout, with the columns that it names."""
        layout = self.layout(view)
        pairs = list(zip(layout["runs"], view.columns, strict=True))
        for index, column in pairs:
            if column.change:
                layout["changed"] = self.run(index, column)
        columns = {index: self.run(index, column) for index, column in pairs if not column.change}
        return {"layout": layout, "columns": columns}

    def opening(self, index: int | None) -> Json:
        """What the page can draw without waiting for the kernel."""
        is_partial = sum(map(len, self.scores.rewards)) > MAX_TURNS_AT_ONCE
        if index is None or not is_partial:
            first = None if index is None else self.shown(self.view(index))
            return {"overview": self.overview(), "first": first}
        rollout = self.rollouts[index]
        if self.viewer.blame.outcomes.corpus.has_worked_out(Description):
            view = self.view(index)
        else:
            beside = [run for run in self.viewer.pair(rollout.dialogue_id, rollout) if run is not rollout]
            view = View([self.viewer.column(run, with_blame=False) for run in (*beside, rollout)])
        first = self.shown(view)
        listed = [*self.catalogue.orders[self.order][:_FIRST_RUNS], *first["columns"]]
        return {"overview": self.overview(listed), "first": first, "is_partial": True}

    def static_html(self, shown: Json) -> str:
        """For a notebook that has no kernel, or is not trusted."""
        layout = shown["layout"]
        columns = [shown["columns"][run] for run in layout["runs"]]
        task = self.rollouts[layout["runs"][-1]].dialogue_id
        rows = layout["rows"]
        blamed = columns[-1]["blamed"]
        marked = next((y for y, row in enumerate(rows) if blamed is not None and row[-1] == blamed), 0)
        near = rows[max(min(marked - 2, len(rows) - _STATIC_ROWS), 0) :][:_STATIC_ROWS]
        is_cut = near != rows
        return render("static", headline=self.headline, task=task, columns=columns, rows=near, is_cut=is_cut)

    def save(self, path: PathLike, runs: Sequence[int], state: Json, changed: Mapping[int, Column]) -> Path:
        """One file that opens offline, with as many of these runs' tasks as fit."""
        tasks = []
        turns = 0
        for name in dict.fromkeys(self.rollouts[index].dialogue_id for index in runs):
            if turns < MAX_SAVED_TURNS:
                tasks.append(name)
                turns += sum(len(rollout.turns) for rollout in self.scores.corpus[name].rollouts)
        kept = [self.index_of[rollout.key] for name in tasks for rollout in self.scores.corpus[name].rollouts]
        data: Json = {"overview": self.overview(kept), "diagnosis": self.diagnosis(), "state": state}
        if len(kept) < len(self.rollouts):
            share = f"{len(kept):,} of the {len(self.rollouts):,} runs"
            data["overview"]["headline"] += f" This page lists {share}."
        layouts: dict[int, Json] = {}
        columns: dict[int, Json] = {}
        for index in progress_bar(kept, desc="Writing the report", unit="run"):
            layouts[index] = self.layout(self.view(index))
            for run in layouts[index]["runs"]:
                columns[run] = columns.get(run) or self.run(run)
        for index, column in changed.items():
            layouts[index] = self.layout(self.view(index, changed=column))
            layouts[index]["changed"] = self.run(index, column)
        current = state.get("run", -1)
        if current in layouts and current not in changed and state.get("other") is not None:
            layouts[current] = self.layout(self.view(current, state["other"]))
        data |= {"layouts": layouts, "columns": columns}
        return write_text(path, render("report", parts=_packed(page=data, texts=self.texts(kept))))

    @cached_property
    def _macros(self) -> Any:
        helpers = {"number": number, "with_code": with_code, "arguments": catalogue.drawn_arguments}
        return macros("run", **helpers, markdown=_markdown, preview=PREVIEW, is_rated=self.viewer.is_rated)


def _as_seen(turn: Turn) -> object:
    calls = tuple((str(call), call.result, call.failed) for call in turn.calls)
    return turn.user_text, turn.text, turn.reasoning, calls


def _packed(**parts: Json) -> Mapping[str, Json | str]:
    """A small page stays text, which grep and secret scanners can read."""
    texts = {name: json.dumps(part, separators=(",", ":")).encode() for name, part in parts.items()}
    if sum(map(len, texts.values())) < _PACKED_FROM:
        return parts
    return {name: base64.b64encode(gzip.compress(text, 9, mtime=0)).decode() for name, text in texts.items()}


def _markdown(text: str) -> Markup | None:
    """Code, lists, headings and bold. Links, images and HTML stay text, and so does a lone `*` or `_`."""
    if len(text) > _LONGEST_MARKDOWN or not _HAS_MARKDOWN.search(text):
        return None
    html = _MARKDOWN.render(text)
    return Markup(_BOLD.sub(lambda match: f"<b>{match[1]}</b>" if match[1] else match[0], html))


def findings_html(table: pd.DataFrame) -> Markup:
    rows = table.to_dict("records") or table.attrs.get("nearest", [])
    about = {"note": table.attrs.get("note", ""), "is_rated": table.attrs.get("is_rated", False)}
    return Markup(render("findings", rows=rows, **about, number=number, with_code=with_code))
