"""The two fits over the same features: the reward, and the predictor of passing.

One fit cannot both predict best and resist gaming, so the reward has constraints that the predictor lacks.
"""

from collections.abc import Callable, Sequence
from random import Random
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from rewardlab.data import Flags, Floats, Ints
from rewardlab.data.labels import ordered_turns
from rewardlab.data.tasks import hashed_fraction
from rewardlab.errors import NothingToLearn
from rewardlab.reward.kinds import History
from rewardlab.reward.linear.design import BAR_VALUE, Problem, rounded
from rewardlab.reward.linear.reader import FREE, Feature
from rewardlab.reward.linear.regression import Outcomes, Preferences, Squares, against_bar, fit_weights, pairs

BIAS: Feature = ("bias",)  # of the predictor; no turn has it
PREDICTOR_PARTS = 3  # in which the predictor's penalty and calibration are cross-validated
SINGLE_WEIGHT = 0.25  # of one rollout's outcome in the predictor, against 1 for a pair
STOPPED_WEIGHT = 0.25  # of a pass's copy that stops early, likewise
_MOST_WEIGHT = 2.0  # of one damaged copy, and of one rollout's turn labels, likewise
_MAX_TURN_PAIRS = 80  # of one rollout
_SHARP = 4.0  # of a preference between labelled turns, which asks for a sign more than a size
_SQUARES_PENALTY = 8  # a square curves so much more than the logistic loss does


class FittedReward(NamedTuple):
    weights: dict[Feature, float]
    tasks: dict[Feature, int]  # that have each feature
    history: History


def fit_reward(problem: Problem, loss: Callable[..., Any] | None) -> FittedReward:
    """Minimize L(outcomes) + L(turn labels) + L(damaged copies) + ½ λ ‖w‖², each weight held to its sign.

    The penalty λ is chosen on the validation tasks, which then join the training ones.
    """
    config, copies, reader = problem.config, problem.copies, problem.design.reader
    first_copy = len(problem.labels) + 1
    first_turn = first_copy + len(copies.originals)
    outcomes, unit = _outcomes(problem, loss, first_turn)
    columns = problem.reward_columns()
    reads_turns = config.turn_labels or getattr(outcomes, "turn_starts", None) is not None
    matrix, scales = problem.matrix(columns, copies.totals, *[problem.turns] * reads_turns)
    has_signs = "signs" not in getattr(config, "without", ())
    signs = np.array([*(problem.meaning(column).sign if has_signs else FREE for column in columns), FREE])

    labelled = _turn_labels(problem, first_turn)
    damaged = []
    for name, damage in reader.damages.items():
        rows = np.flatnonzero(copies.edits == name)
        beaten = Preferences.of(copies.originals[rows], first_copy + rows, sharpness=damage.sharpness)
        damaged.append((beaten, config.probe_weight * damage.share))

    def fitted(rollouts: Flags, penalty: float, start: Floats | None) -> Floats:
        main = outcomes.among(rollouts)
        terms = [main, labelled.among(rollouts).times(_MOST_WEIGHT)]
        for beaten, share in ((term.among(rollouts), share) for term, share in damaged):
            # A term with few examples must not make each of them count for many.
            terms.append(beaten.times(min(share * main.size / max(beaten.size, 1), _MOST_WEIGHT)))
        return fit_weights(matrix, terms, np.append(np.full(len(columns), penalty), 0), signs, start)

    _require_gradient(outcomes, matrix)
    factor = _SQUARES_PENALTY if problem.is_regression else 1
    usual = [factor * penalty for penalty in reader.penalties(outcomes.size)]
    penalties = [config.regularization] if config.regularization else usual
    parts = {"train_loss": outcomes.among(~problem.is_valid), "valid_loss": outcomes.among(problem.is_valid)}
    history: History = []
    weights = None
    for step, penalty in enumerate(penalties, 1):
        weights = fitted(~problem.is_valid, penalty, weights)
        losses = {name: part(matrix @ weights)[0] / (part.size or 1) for name, part in parts.items()}
        is_best = all(losses["valid_loss"] < earlier["valid_loss"] for earlier in history)
        history.append({"step": step, "epoch": step, "regularization": penalty, **losses, "best": is_best})
    chosen = [row["regularization"] for row in history if row["best"]][-1]
    weights = fitted(np.ones_like(problem.is_valid), chosen, weights)
    named = problem.named(columns, unit * scales * weights[:-1])
    counts = {feature: int(problem.task_counts[problem.design.columns[feature]]) for feature in named}
    return FittedReward(named, counts, history)


def _outcomes(problem: Problem, loss: Callable[..., Any] | None, first_turn: int) -> tuple[Outcomes, float]:
    """The loss on outcomes, and what a score of 1 is worth in rewards.

    By default it is pairwise within tasks. With one attempt at each, it is a regression across tasks.
    """
    labels = problem.labels
    if loss is not None or problem.config.loss in ("listnet", "listmle"):
        from rewardlab import losses
        from rewardlab.reward.linear.any_loss import AnyLoss

        size = problem.pairs.size if problem.is_within_tasks else len(labels)
        loss = loss or getattr(losses, problem.config.loss)
        term = AnyLoss.of(loss, problem.tasks, labels, size, first_turn + problem.starts)
        if isinstance(problem.expected, np.ndarray):
            term = term.beyond(problem.expected, first_turn + problem.starts[-1])
        return term, 1.0
    if problem.is_within_tasks:
        return problem.pairs, 1.0
    if problem.is_regression:
        targets = (labels - labels.mean() - problem.expected) / labels.std()
        return Squares(targets, np.arange(len(labels))), float(labels.std())
    return against_bar(labels > labels.min(), problem.expected), 1.0


def _require_gradient(outcomes: Outcomes, matrix: sparse.csr_array) -> None:
    if not outcomes(np.zeros(matrix.shape[0]))[1].any():
        raise NothingToLearn(
            "Nothing to rank: the loss has no gradient on these rollouts. A ranking loss needs tasks whose "
            "attempts differ in their labels. With one attempt at each, use loss='pointwise'."
        )


def _turn_labels(problem: Problem, first_turn: int) -> Preferences:
    """Pairs of turns that their labels put in order."""
    rng = Random(problem.config.seed)
    rows = []
    for owner, rollout in enumerate(problem.rollouts if problem.config.turn_labels else ()):
        ordered = ordered_turns(rollout)
        drawn = rng.sample(ordered, min(len(ordered), _MAX_TURN_PAIRS))
        start = first_turn + problem.starts[owner]
        rows += [(start + better, start + worse, 1 / len(drawn), owner) for better, worse in drawn]
    better, worse, weight, owners = np.array(rows).reshape(-1, 4).T
    return Preferences.of(better, worse, weight, owner=owners, sharpness=_SHARP)


def fit_predictor(problem: Problem) -> tuple[dict[Feature, float], dict[tuple[str, str], float]]:
    """Minimize L(pairs) + L(single outcomes) + ½ λ ‖w‖², with free signs.

    Also returns each rollout's score from a fit without its group of tasks, to calibrate on.
    """
    copies, bar = problem.copies, len(problem.labels)
    columns = problem.in_order(problem.is_common)
    stopped = np.flatnonzero(copies.edits == "early stop")
    matrix, scales = problem.matrix(columns, copies.totals[stopped])
    by_passing = pairs(problem.tasks, problem.passed.astype(float), Random(problem.config.seed))
    outcomes = [by_passing, against_bar(problem.passed).times(SINGLE_WEIGHT)]
    # Where no run gave up, nothing else would say that unfinished work fails.
    rows = bar + 1 + np.arange(len(stopped))
    unfinished = Preferences.of(bar, rows, STOPPED_WEIGHT, owner=copies.originals[stopped])
    terms = [*outcomes, unfinished]
    free = np.zeros(len(columns) + 1)
    chosen = problem.config.regularization
    penalties = [chosen] if chosen else problem.design.reader.predictor_penalties

    part_of = _parts(problem.groups)
    losses = np.zeros(len(penalties))
    held_out = np.zeros((len(penalties), bar))
    starts = np.zeros((len(penalties), len(free)))
    for is_held in (part_of == part for part in np.unique(part_of)):
        training = [term.among(is_held if is_held.all() else ~is_held) for term in terms]
        weights = None
        for row, penalty in enumerate(penalties):
            weights = fit_weights(matrix, training, penalty, free, weights)
            scores = matrix @ weights
            losses[row] += sum(term.among(is_held)(scores)[0] for term in outcomes)
            held_out[row, is_held] = scores[:bar][is_held] - scores[bar]
            starts[row] += weights / PREDICTOR_PARTS
    best = int(losses.argmin())
    weights = fit_weights(matrix, terms, penalties[best], free, starts[best])
    named = problem.named(columns, scales * weights[:-1]) | {BIAS: rounded(-BAR_VALUE * weights[-1:])[0]}
    keys = (rollout.key for rollout in problem.rollouts)
    return named, dict(zip(keys, held_out[best].tolist(), strict=True))


def _parts(groups: Sequence[str]) -> Ints:
    names = sorted(set(groups), key=lambda name: hashed_fraction(name, 1))
    part_of = {name: place % PREDICTOR_PARTS for place, name in enumerate(names)}
    return np.array([part_of[name] for name in groups])
