"""The explorer in a notebook: the page, with a kernel behind it to label, edit and probe."""

import json
import warnings
from collections.abc import Callable, Iterable
from functools import cached_property
from importlib.resources import files
from itertools import count
from pathlib import Path
from typing import Any, cast

import anywidget
import traitlets
from IPython.display import display

from rewardlab.agents.diagnosis.versions import versus
from rewardlab.data import Corpus, Scores, mask_of
from rewardlab.data.scorers import ScorerLike, as_scorer, score
from rewardlab.display import render, with_code
from rewardlab.errors import InputError, unknown
from rewardlab.evaluation import verdicts
from rewardlab.evaluation.edits import Probe, standard_probes
from rewardlab.evaluation.probes import Example, exploits, probe
from rewardlab.evaluation.trust import can_be_judged
from rewardlab.files.reading import PathLike
from rewardlab.files.writing import OutputPath, as_path
from rewardlab.plots.explorer.catalogue import WIDEST_GAP, Json
from rewardlab.plots.explorer.editing import Editor, LabelFile
from rewardlab.plots.explorer.pages import Page
from rewardlab.plots.view import Column
from rewardlab.reward.model import RewardModel

_TEMPLATES = files("rewardlab") / "plots" / "templates"


def explore(
    scores: Scores | Corpus | Example,
    *others: Scores,
    model: ScorerLike | None = None,
    dialogue_id: str | tuple[str, str] | None = None,
    order: str | None = None,
    probes: Iterable[Probe] = (),
    labels: PathLike = "labels.jsonl",
    behaviours: Any = None,
    verdict: verdicts.Verdict | None = None,
) -> "Explorer":
    """Browse the causes and findings, and each failure beside the attempt that it was compared with.

    Args:
        scores: Scores, whose rewards colour the turns; a corpus; or an example from `exploits`.
        *others: More scorers on the same rollouts.
        model: The scorer that made `scores`. With it, you can edit turns, apply probes and see reasons.
        dialogue_id: A task to open, or a rollout's key.
        order: How the list is first sorted, such as "most disagreement" or "as given".
        probes: Your own, to offer beside the standard ones.
        labels: The file that turns marked good or bad go to.
        behaviours: Your own, as for `findings`.
        verdict: The verdict to show, if you have one.

    Returns:
        An explorer for a notebook, with `selection`, `show`, `save_html` and `save_figure`.

    Example:
        >>> explorer = rl.explore(rl.demo_corpus(dialogues=3))
        >>> explorer.save_html(getfixture("tmp_path") / "report").name, len(explorer.selection)
        ('report.html', 3)
    """
    if isinstance(scores, Example):
        return explore(scores.scores, order="as given", labels=labels)
    if isinstance(scores, Corpus):
        scores = score(lambda rollout: 0, scores)
    if model is not None and getattr(model, "id", "") != scores.training.model_id:
        raise InputError(
            "These scores come from another model. Use explore(model.score(corpus), model=model)."
        )
    page = Page([scores, *others], behaviours, verdict)
    page.order = order or page.order
    page.labels = LabelFile(labels, scores.corpus)
    if isinstance(model, RewardModel) and model.kind == "chat":
        page.word_rewards = model.word_rewards
    if page.order not in page.catalogue.orders:
        raise unknown("order", page.order, page.catalogue.orders)
    explorer = Explorer(page, model, {function.__name__: function for function in probes})
    if dialogue_id not in (None, ""):
        explorer.show(cast(str, dialogue_id))
    return explorer


class _Widget(anywidget.AnyWidget):
    _esm = render("script") + (_TEMPLATES / "script" / "widget.js").read_text(encoding="utf-8")
    _css = (_TEMPLATES / "explorer.css").read_text(encoding="utf-8")
    start = traitlets.Unicode().tag(sync=True)  # what the page opens with
    state = traitlets.Dict().tag(sync=True)  # the search, filters and run on the screen


class Explorer:
    """Shows as a widget where a kernel runs, and as a static page where none does."""

    def __init__(self, page: Page, model: ScorerLike | None, probes: dict[str, Probe]) -> None:
        self.page = page
        self._model = model
        self._logged = page.scores.corpus.rollouts  # unmasked, for the model and for the hashes of labels
        self._has_probed = page.judged is not None
        self.editor = None
        if model is not None:
            name = next(iter(page.viewer.scorers))
            mask = mask_of(page.scores.whole.corpus)
            corpus = page.scores.corpus
            self.editor = Editor(as_scorer(model), name, lambda: standard_probes(corpus) | probes, mask)
        self.widget = _Widget(state={"run": next(iter(page.catalogue.orders[page.order]), None)})
        self.widget.on_msg(lambda _, message, __: self.widget.send(self.answer(message)))

    @property
    def selection(self) -> list[str]:
        """The ids of the tasks that meet the search and filters, in the list's order."""
        return list(dict.fromkeys(self.page.rollouts[index].dialogue_id for index in self._listed))

    @property
    def _listed(self) -> list[int]:
        return cast(list[int], self.widget.state.get("listed", self.page.catalogue.orders[self.page.order]))

    def show(self, dialogue_id: str | tuple[str, str]) -> None:
        """Open a task, or the rollout with this key. The search and filters are cleared."""
        key = tuple(map(str, dialogue_id if isinstance(dialogue_id, tuple | list) else [dialogue_id]))
        rollouts = self.page.scores.corpus[key[0]].rollouts
        runs = {self.page.index_of[one.key] for one in rollouts if one.key[: len(key)] == key}
        if not runs:
            raise unknown("rollout", key[1], (rollout.rollout_id for rollout in rollouts))
        orders = self.page.catalogue.orders
        order = orders.get(WIDEST_GAP) or orders[self.page.order]
        self.widget.state = {"run": next(filter(runs.__contains__, order))}

    def save_figure(self, path: PathLike) -> Path:
        """The current view as a PDF, or the page of it that has the marked turn as a PNG."""
        from rewardlab.plots.style import save
        from rewardlab.plots.transcripts import transcript, transcript_pages

        state = self.widget.state
        if state.get("run") is None:
            raise InputError("Nothing is shown, so there is no figure to save.")
        view = self.page.view(state["run"], state.get("other"), self._changed(state["run"]))
        target = _announced(path, ".pdf")
        table = view.table(gamma := state.get("gamma", 0.0))
        scale = next(iter(self.page.viewer.scales(gamma).values()))
        return save(transcript_pages(table, scale) if target.suffix == ".pdf" else transcript(table), target)

    def save_html(self, path: PathLike, *, ids: Iterable[str] | None = None) -> Path:
        """The page as it stands, with the listed tasks or else `ids`, as one file that opens offline."""
        page = self.page
        scores = self.page.scores
        if self._model is not None and not self._has_probed and can_be_judged(scores):
            held = scores.held_out().corpus
            probed, found = probe(self._model, held), exploits(self._model, held)
            page.judged = verdicts.verdict(scores, probes=probed, exploits=found)
            self._has_probed = True
        state = {name: value for name, value in self.widget.state.items() if name != "listed"}
        runs = self._listed
        if ids is not None:
            runs = [page.index_of[rollout.key] for name in ids for rollout in scores.corpus[name].rollouts]
        runs = sorted(runs, key=lambda index: index != state.get("run"))
        changed = {index: column for index in runs if (column := self._changed(index))}
        return page.save(_announced(path, ".html"), runs, state, changed)

    def answer(self, message: Json) -> Json:
        """Of the page's script. Jupyter would hide an error, so it goes back as text."""
        try:
            result = self._handlers[message["ask"]](**message.get("with", {}))
        except InputError as error:
            return {"id": message.get("id"), "error": str(error)}
        except Exception as error:
            return {"id": message.get("id"), "error": f"That did not work. {type(error).__name__}: {error}"}
        return {"id": message.get("id"), "result": json.dumps(result)}

    @cached_property
    def _handlers(self) -> dict[str, Callable[..., Any]]:
        page, editor, logged = self.page, cast(Editor, self.editor), self._logged
        return {
            "overview": page.overview,
            "diagnosis": page.diagnosis,
            "labels": page.own_labels,
            "texts": lambda: page.texts(range(len(logged))),
            "versus": lambda first, second: versus(page.scores, first, second)._repr_html_(),
            "view": lambda run, other=None: page.shown(page.view(run, other, self._changed(run))),
            "form": lambda run, turn: editor.form(logged[run], turn),
            "edit": lambda run, turn, text, calls: editor.edit(logged[run], turn, text, calls),
            "probe": lambda run, name: editor.probe(logged[run], name),
            "undo": lambda run: editor.undo(logged[run]),
            "why": lambda run, turn: [(with_code(why), x) for why, x in editor.why(logged[run], turn)],
            "label": self._label,
            "save": self._save,
        }

    def _changed(self, run: int) -> Column | None:
        return self.editor.shown(self._logged[run]) if self.editor else None

    def _label(self, run: int, turn: int, label: float | None) -> str:
        assert self.page.labels
        self.page.labels.put(self._logged[run], turn, label)
        labels = self.page.labels.labels.values()
        total = sum(label is not None for given in labels for label in given.values())
        return f"{self.page.labels.path} holds {total:,} labels."

    def _save(self, suffix: str) -> str:
        names = (Path(f"rewards{f'-{n}' if n > 1 else ''}{suffix}") for n in count(1))
        path = next(name for name in names if not name.exists())
        return f"Saved {(self.save_figure(path) if suffix == '.pdf' else self.save_html(path)).absolute()}"

    def _repr_mimebundle_(self, **options: Any) -> dict[str, Any]:
        """The static view."""
        return self._static(self.page.opening(self.widget.state.get("run")))

    def _static(self, opening: Json) -> dict[str, Any]:
        text = {"text/plain": f"Explorer of {len(self.page.scores.corpus):,} tasks"}
        return text | ({"text/html": self.page.static_html(opening["first"])} if opening["first"] else {})

    def _ipython_display_(self) -> None:
        """Two outputs, since a notebook that was saved without its widgets cannot show the second."""
        opening = self.page.opening(self.widget.state.get("run"))
        self.widget.start = json.dumps(opening | {"can_edit": self.editor is not None})
        display(self._static(opening), raw=True)
        display({**self.widget._repr_mimebundle_()[0], "text/plain": ""}, raw=True)


def _announced(path: PathLike, suffix: str) -> Path:
    target = as_path(path)
    target = target if target.suffix else target.with_suffix(suffix)
    if target.exists() and not isinstance(target, OutputPath):
        warnings.warn(f"Replacing {target}.", stacklevel=3)
    return target
