"""`live`: controls for a linear model's settings, over a picture that follows them."""

import math
from collections.abc import Mapping
from typing import Any

import ipywidgets as widgets
import numpy as np

from rewardlab.data.corpus import Corpus
from rewardlab.errors import InputError, NothingToLearn
from rewardlab.evaluation.comparison import main_metrics
from rewardlab.plots.live.picture import picture
from rewardlab.plots.live.trials import Trial, Trials
from rewardlab.plots.view import Viewer
from rewardlab.reward.kinds import RELATIVE_LOSSES
from rewardlab.reward.options import choose_kind, config_class
from rewardlab.runs.functions import function_name
from rewardlab.runs.settings import names_of

_VALID_SHARE = 0.25  # of the tasks, where none are given to validate on
_MAX_METRICS = 6
_MAX_TASKS = 30
_LOOK = {"style": {"description_width": "115px"}, "layout": {"width": "295px"}}
_SLIDER = _LOOK | {"continuous_update": False}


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
        from IPython.display import Image, Pretty

        viewer = Viewer([self.now.scores])
        columns = [viewer.column(rollout, with_blame=False) for rollout in viewer.pair(self.task.value)]
        shown = [(f"{one.title}: {one.outcome.partition(',')[0]}", one.rollout) for one in columns]
        chosen = self.setting.items()
        keywords = (f"{name}={function_name(one) if callable(one) else repr(one)}" for name, one in chosen)
        image = Image(picture(self.now, self.before, shown), width=1150)
        return [image, Pretty(f"rl.train(train, valid, {', '.join(keywords)})")]

    def _ipython_display_(self) -> None:
        from IPython.display import display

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
