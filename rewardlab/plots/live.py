"""`live`: controls for a linear model's settings, the fits that they ask for, and a picture that follows."""

import io
import math
from collections.abc import Mapping
from dataclasses import replace
from typing import Any, NamedTuple

import ipywidgets as widgets
import matplotlib as mpl
import numpy as np
import pandas as pd
from IPython.display import Image, Pretty, display
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from rewardlab.data import Corpus, Provenance, Rollout, Scores
from rewardlab.errors import InputError, NothingToLearn
from rewardlab.evaluation.baselines import BASELINES
from rewardlab.evaluation.comparison import ACCURACIES, Ranking, main_metrics
from rewardlab.evaluation.judging import as_table, judged
from rewardlab.evaluation.probes import Probed, probe
from rewardlab.evaluation.turn_credit import CREDIT_MEASURES, measure_credit
from rewardlab.plots.colours import GREY, HIGH, LOW
from rewardlab.plots.style import canvas, name_rows, shortened
from rewardlab.plots.tables import strongest
from rewardlab.plots.view import Viewer
from rewardlab.reward.kinds import RELATIVE_LOSSES
from rewardlab.reward.model import RewardModel
from rewardlab.reward.options import choose_kind, config_class
from rewardlab.reward.rescoring import Rescorer
from rewardlab.reward.splits import Split
from rewardlab.reward.train import fitted, plan_of
from rewardlab.runs.functions import function_name
from rewardlab.runs.settings import names_of

_JUDGED_TURNS = 15_000  # of the validation tasks, at most, so that a change shows in seconds
_PROBED_TURNS = 3_000
_RESAMPLES = 200
_ROWS = 16
_LETTERS = 52
_PROBES = 3
_VALID_SHARE = 0.25  # of the tasks, where none are given to validate on
_MAX_METRICS = 6
_MAX_TASKS = 30
_LOOK = {"style": {"description_width": "115px"}, "layout": {"width": "295px"}}
_SLIDER = _LOOK | {"continuous_update": False}


class Trial(NamedTuple):
    model: RewardModel
    scores: Scores
    measures: pd.DataFrame  # by measure: value, low, high, and the best `rule` with its `rule_value`
    probes: pd.DataFrame  # by probe: value, low, high


class Trials:
    def __init__(self, train: Corpus, valid: Corpus, options: Mapping[str, Any]) -> None:
        """The first fit chooses its penalty as `rl.train` does. Its label stays the one that is judged."""
        plan = plan_of(train, valid, **options)
        self.first = fitted(plan, None, False, is_reward_only=True)
        self.label = dict(plan.config.weights)
        self.pool = plan.pool
        # A label that a function computes is a metric of the pool by now.
        self.train, self.valid = plan.splits[0][:2] if "label" in plan.functions else (train, valid)
        self.options = {**options, "label": self.label}

        judged_on = self.valid.filter(lambda rollout: not rollout.is_reference).with_given(label=self.label)
        self._rescore = Rescorer(_cut_to(judged_on, _JUDGED_TURNS))
        probed = probe(lambda rollout: 0, _cut_to(judged_on, _PROBED_TURNS))
        self._probed = Rescorer(probed.original.corpus)
        self._changed = {name: Rescorer(of.corpus) for name, of in probed.changed.items() if len(of.corpus)}

    def __call__(self, setting: Mapping[str, Any]) -> Trial:
        plan = plan_of(self.train, self.valid, **self.options | dict(setting))
        without_valid = [Split(self.train, Corpus(()), Corpus(()))]
        model = fitted(plan._replace(splits=without_valid), None, True, is_reward_only=True)
        training = Provenance(source_means=self.first.record.source_means)
        scores = replace(self._rescore(model), label=self.label, training=training)
        changed = {name: rescore(model) for name, rescore in self._changed.items()}
        probes = Probed(self._probed(model), changed, _RESAMPLES).table
        return Trial(model, scores, _measures(scores), probes.set_index("probe") if changed else probes)


def _cut_to(corpus: Corpus, turns: int) -> Corpus:
    share = turns / sum(len(rollout.turns) for rollout in corpus.rollouts)
    return corpus.sample(max(int(share * len(corpus.by_task)), 2)) if share < 1 else corpus


def _measures(scores: Scores) -> pd.DataFrame:
    compared = judged([scores])
    ranking = Ranking(compared, _RESAMPLES).accuracy(main_metrics(scores)[:3])
    table = as_table(ranking | measure_credit(compared, _RESAMPLES)).dropna(subset="value")
    table = table[table["statistic"].isin([*ACCURACIES, "credit"])]
    table.index = [CREDIT_MEASURES.get(metric, f"ranks {metric}") for metric in table["metric"]]
    rules = table[table["scorer"].isin(BASELINES)].sort_values("value").groupby(level=0).last()
    return table[table["scorer"] == scores.name].assign(rule=rules["scorer"], rule_value=rules["value"])


def picture(now: Trial, before: Trial | None, shown: list[tuple[str, Rollout]]) -> bytes:
    """A PNG. `shown` are rollouts, each with its heading. The layout is fixed, since fitting one is slow."""
    figure = Figure(figsize=(12, 3.9), dpi=160)
    tasks = len(now.scores.corpus.by_task)
    panels = (
        ("What it pays for", (0.265, 0.1), lambda ax: _weights(ax, now, before)),
        ("One task's turns", (0.63, 0.1), lambda ax: _turns(ax, now, before, shown)),
        (f"On {tasks:,} validation tasks", (0.86, 0.11), lambda ax: _quality(ax, now, before)),
    )
    for title, (left, width), draw in panels:
        with canvas(figure.add_axes((left, 0.14, width, 0.78)), "double", 0) as ax:
            draw(ax)
            ax.set_title(title, loc="right", weight="bold", size=9, y=1.01)
    key = "Black ticks are the previous setting. " * bool(before) + "Grey crosses are the best simple rule."
    figure.text(0.995, 0.012, key, ha="right", color="0.35", size=7.5)
    with mpl.rc_context({"text.parse_math": False}):
        figure.savefig(png := io.BytesIO(), format="png", pil_kwargs={"compress_level": 1})
    return png.getvalue()


def _bars(ax: Axes, names: list[str], values: list[float], earlier: list[float], quantity: str) -> None:
    ax.barh(range(len(names)), values, 0.65, color=[HIGH if value > 0 else LOW for value in values])
    ax.plot(earlier, range(len(earlier)), "|", color="black", ms=9)
    ax.axvline(0, color="black", lw=0.6)
    ax.xaxis.set_major_locator(MaxNLocator(3))
    name_rows(ax, [shortened(name, _LETTERS) for name in names] or [""])
    ax.set_xlabel(quantity)


def _weights(ax: Axes, now: Trial, before: Trial | None) -> None:
    table = strongest(now.model.weights, _ROWS // 2)
    old = before.model.weights.groupby("feature")["weight"].first() if before else None
    earlier = [] if old is None else old.reindex(table["feature"], fill_value=0).tolist()
    _bars(ax, table["feature"].str.replace("`", "").tolist(), table["weight"].tolist(), earlier, "weight")


def _turns(ax: Axes, now: Trial, before: Trial | None, shown: list[tuple[str, Rollout]]) -> None:
    """Of a long rollout, the turns whose rewards are furthest from 0."""
    rows: list[tuple[str, float, float]] = []
    headings = []
    for heading, rollout in shown:
        headings.append(len(rows))
        rows.append((heading, np.nan, np.nan))
        rewards = now.scores[rollout.key]
        earlier = before.scores[rollout.key] if before else rewards * np.nan
        for index in sorted(np.argsort(-abs(rewards), kind="stable")[: _ROWS // len(shown) - 1]):
            said = " ".join(rollout.turns[index].response.split())
            text = f"{rollout.turn_numbers[index]}: {said[: _LETTERS - 6]}" + "…" * (len(said) > _LETTERS - 6)
            rows.append((text, rewards[index], earlier[index]))
    names, values, ticks = map(list, zip(*rows, strict=True))
    _bars(ax, names, values, ticks, "reward")
    for row in headings:
        ax.get_yticklabels()[row].set_fontweight("bold")


def _quality(ax: Axes, now: Trial, before: Trial | None) -> None:
    """The measures, and below them the probes that pay most often."""
    probes = now.probes.nlargest(_PROBES, "value") if len(now.probes) else now.probes
    table = pd.concat([now.measures, probes])
    rows = np.arange(len(table))
    is_probe = rows >= len(now.measures)
    names = [f"{shortened(name, 22)}\n(rule: {rule})" for name, rule in now.measures["rule"].items()]
    names += [f"“{name}” pays\n(lower is better)" for name in probes.index]
    colours = np.where(is_probe, LOW, HIGH)
    ax.hlines(rows, table["low"], table["high"], color=colours, lw=1)
    ax.scatter(table["value"], rows, 16, colours, zorder=3)
    ax.plot(table["rule_value"], rows + 0.22, "x", color=GREY)
    if before:
        earlier = pd.concat([before.measures, before.probes])["value"].reindex(table.index)
        ax.plot(earlier, rows, "|", color="black", ms=9)
    for row, value in enumerate(table["value"]):
        ax.text(1.03, row, f"{value:.2f}", transform=ax.get_yaxis_transform(), va="center")
    name_rows(ax, names or [""])
    ax.set(xlim=(-0.05, 1.05), xticks=[0, 0.5, 1], xlabel="share (95% interval)")


def live(train: Corpus, valid: Corpus | None = None, **options: Any) -> "Live | str":
    """Change a linear model's loss, label and penalties in a notebook, and see its rewards change.

    Each change refits in memory. Nothing is written.

    Args:
        train: The tasks to fit on.
        valid: The tasks to judge on; by default a quarter of `train`.
        **options: Keywords of `train`, as the first setting. Those that only a network has are left out.

    Returns:
        A display with `setting`, the keywords of what it shows; or a sentence, if the tasks are too few.

    Example:
        >>> sorted(rl.live(rl.demo_corpus(dialogues=30)).setting)
        ['label', 'loss', 'probe_weight', 'regularization']
    """
    kind, _ = choose_kind(train, options, None)
    if kind == "neural":
        kind, _ = choose_kind(train, {}, None)
    known = set(names_of(config_class(kind))) - {"folds"}
    options = {name: value for name, value in options.items() if name in known and value != "value"}
    try:
        if not valid:
            train, valid, _ = train.split(valid=_VALID_SHARE, test=0)
        if not (train and valid):
            raise NothingToLearn("Add some.")
        return Live(Trials(train, valid, options | {"kind": kind}))
    except NothingToLearn as why:
        return f"These tasks are too few to fit on some and judge on others. {why}"


class Live:
    """Its picture and keywords are plain outputs, so a saved notebook keeps them without a kernel."""

    def __init__(self, trials: Trials) -> None:
        self._trials = trials
        self._outputs: list[Any] = []
        history = trials.first.history
        penalty = history[history["best"]]["regularization"].iloc[-1]
        self.loss = _losses(trials)
        powers = {"min": math.log10(penalty) - 2, "max": math.log10(penalty) + 2}
        self.penalty = widgets.FloatLogSlider(penalty, **powers, description="penalty", **_SLIDER)
        damage = trials.first.config.probe_weight
        self.damage = widgets.FloatSlider(damage, max=max(4, damage), description="damaged copies", **_SLIDER)
        self.before: Trial | None = None
        self.now = trials({"regularization": penalty})
        self.weights = {name: _weight(trials, name) for name in _metrics(trials, self.now)}
        gaps = Viewer([self.now.scores]).widest_gap() if trials.pool.has_repeats else _lowest_first(self.now)
        tasks = sorted(gaps, key=lambda task: -gaps[task])[:_MAX_TASKS]
        self.task = widgets.Dropdown(options=tasks, description="task", **_LOOK)
        self.status = widgets.Label()

        settings = [self.loss, self.penalty, *[self.damage] * bool(trials.first.reader.damages)]
        for control in (*settings, *self.weights.values()):
            control.observe(self._refit, "value")
        self.task.observe(self._redraw, "value")
        rows = ([*settings, self.task], list(self.weights.values()))
        boxes = [widgets.Box(row, layout={"flex_flow": "row wrap"}) for row in rows]
        self.widget = widgets.VBox([*boxes, self.status])
        self.setting = self._chosen()

    def _chosen(self) -> dict[str, Any]:
        return {
            "loss": self.loss.value,
            "label": {name: round(slider.value, 9) for name, slider in self.weights.items() if slider.value},
            "regularization": float(f"{self.penalty.value:.3g}"),
            "probe_weight": round(self.damage.value, 9),
        }

    def _refit(self, _: object) -> None:
        """Jupyter would hide an error, so it is shown."""
        self.status.value = "Fitting…"
        try:
            chosen = self._chosen()
            if not chosen["label"]:
                raise InputError("Give some metric a weight.")
            self.before, self.now, self.setting = self.now, self._trials(chosen), chosen
        except Exception as error:
            self.status.value = f"The picture is still that of the last setting. {error}"
        else:
            self._redraw(None)
            self.status.value = ""

    def _redraw(self, _: object) -> None:
        for output, content in zip(self._outputs, self._contents(), strict=False):
            output.update(content)

    def _contents(self) -> list[Any]:
        viewer = Viewer([self.now.scores])
        columns = [viewer.column(rollout, with_blame=False) for rollout in viewer.pair(self.task.value)]
        shown = [(f"{one.title}: {one.outcome.partition(',')[0]}", one.rollout) for one in columns]
        chosen = self.setting.items()
        keywords = (f"{name}={function_name(one) if callable(one) else repr(one)}" for name, one in chosen)
        image = Image(picture(self.now, self.before, shown), width=1150)
        return [image, Pretty(f"rl.train(train, valid, {', '.join(keywords)})")]

    def _ipython_display_(self) -> None:
        display({**self.widget._repr_mimebundle_(), "text/plain": ""}, raw=True)
        self._outputs = [display(content, display_id=True) for content in self._contents()]


def _losses(trials: Trials) -> Any:
    built_in = [*RELATIVE_LOSSES * trials.pool.has_repeats, "pointwise"]
    given = trials.options.get("loss", "auto")
    first = built_in[0] if given == "auto" else given
    named: Mapping[str, Any] = {f"{function_name(first)} (yours)" if callable(first) else first: first}
    options = [*{**named, **dict(zip(built_in, built_in, strict=True))}.items()]
    return widgets.Dropdown(options=options, description="loss", **_LOOK)


def _metrics(trials: Trials, trial: Trial) -> list[str]:
    names = dict.fromkeys([*trials.label, *main_metrics(trial.scores), *trials.pool.metrics])
    return list(names)[: max(_MAX_METRICS, len(trials.label))]


def _weight(trials: Trials, metric: str) -> Any:
    """The slider's reach suits the metric's scale: 4 for one from 0 to 1, and 0.04 for BLEU."""
    span = np.ptp([rollout.metrics[metric] for rollout in trials.pool.rollouts if metric in rollout.metrics])
    weight = trials.label.get(metric, 0)
    reach = max(4 / 10 ** round(math.log10(span or 1)), 2 * abs(weight))
    scale = {"min": -reach, "max": reach, "step": reach / 40, "readout_format": ".3g"}
    return widgets.FloatSlider(weight, **scale, description=f"label: {metric}", **_SLIDER)


def _lowest_first(trial: Trial) -> dict[str, float]:
    return dict(-trial.scores.rollouts.groupby("dialogue_id")["label"].min().dropna())
