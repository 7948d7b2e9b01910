"""The two fits of a trace model, over the same features: the reward, and the predictor of passing.

One fit cannot both predict best and resist gaming, so the reward has constraints that the predictor lacks.
"""

from collections.abc import Mapping, Sequence
from random import Random
from typing import NamedTuple, cast

import numpy as np
from scipy import sparse, special

from rewardlab.agents.regression import Preference, fit_weights, margins, mean_loss
from rewardlab.agents.steps.difficulty import Requests
from rewardlab.agents.trace.design import DAMAGE_SHARES, Design, Key
from rewardlab.agents.trace.groups import BIAS, FREE, GROUPS, Feature
from rewardlab.agents.trace.preferences import pairs, singles
from rewardlab.agents.trace.settings import Config
from rewardlab.data.groups import hashed_fraction
from rewardlab.data.labels import label_of, ordered_turns
from rewardlab.data.returns import Floats
from rewardlab.data.rollouts import Rollout
from rewardlab.reward.kinds import Fold, History

PENALTIES = (200.0, 60.0, 20.0)  # under a weaker one, probes pay
PREDICTOR_PENALTIES = (300.0, 100.0, 30.0)
PREDICTOR_PARTS = 3  # in which the predictor's penalty and calibration are cross-validated
SINGLE_WEIGHT = 0.25  # of one rollout's outcome in the predictor, against 1 for a pair
STOPPED_WEIGHT = 0.25  # of a pass's copy that stops early, likewise
_LABELLED_ROLLOUT = 2.0  # the weight of one rollout's turn labels, likewise

_COMMON_WORD = 0.15  # of the tasks
_MAX_TURN_PAIRS = 80  # of one rollout
_LEAST_CHANCE = 0.05  # of passing or of failing that a request alone may predict
_SHARP = 4.0  # of a preference that asks for a sign more than a size
_SHARP_STOP = 1.5  # finished work must lead by enough to hold on new tasks
_THRESHOLD_VALUE = 10.0  # large, so that the penalty hardly holds the threshold back


class FittedReward(NamedTuple):
    weights: dict[Feature, float]
    difficulty: dict[str, float]  # by word of the request
    history: History
    damage: list[str]


class Problem:
    """One fold's part of the design: its rollouts, and the features that enough of its tasks have."""

    def __init__(self, config: Config, design: Design, fold: Fold) -> None:
        self.config = config
        self.design = design
        self.fold = fold
        self.corpus = fold.both
        ids = set(self.corpus.ids)
        self.indexes = [i for i, rollout in enumerate(design.rollouts) if rollout.dialogue_id in ids]
        self.rollouts = [design.rollouts[i] for i in self.indexes]
        self.labels = [label_of(rollout, config.weights) for rollout in self.rollouts]
        self.passed = [design.passed.get(rollout.key, False) for rollout in self.rollouts]
        self.totals = design.totals[self.indexes]
        self.threshold = len(self.rollouts)  # the row after theirs
        self.rng = Random(config.seed)
        self.pairs = pairs(self.rollouts, design.pool.tasks, config.weights, self.rng)

        task = np.unique(
            [design.pool.copies[rollout.dialogue_id] for rollout in self.rollouts], return_inverse=True
        )[1]
        self.task = task
        by_task = sparse.csr_array((np.ones(len(task), np.float32), (task, np.arange(len(task)))))
        self.task_counts = ((by_task @ abs(self.totals)) > 0).sum(0)
        self.is_common = (self.task_counts >= design.min_tasks) & design.is_usable

    def columns(self, is_wanted: np.ndarray) -> list[int]:
        """In an order that does not depend on the order of any set."""
        return sorted(
            np.flatnonzero(is_wanted).tolist(), key=lambda column: repr(self.design.features[column])
        )

    def matrix(self, columns: Sequence[int], *further_rows: sparse.csr_array) -> sparse.csr_array:
        """The rollouts' totals, then the threshold above which one more likely passes, then further rows."""
        blank = sparse.csr_array((1, len(columns)))
        rows = sparse.vstack([self.totals[:, columns], blank, *(more[:, columns] for more in further_rows)])
        threshold = sparse.csr_array(([_THRESHOLD_VALUE], ([self.threshold], [0])), shape=(rows.shape[0], 1))
        matrix = sparse.hstack([rows, threshold], format="csr", dtype=float)
        matrix.sort_indices()
        return matrix

    def named(self, columns: Sequence[int], weights: Floats) -> dict[Feature, float]:
        return {self.design.features[i]: w for i, w in zip(columns, rounded(weights), strict=False) if w}


class _Term(NamedTuple):
    """One term of the reward's objective. `owners` index the rollouts that its preferences rest on."""

    preferences: list[Preference]
    owners: list[int]
    share: float | None = None  # of the outcomes' weight; None leaves each preference at _LABELLED_ROLLOUT


def fit_reward(problem: Problem) -> FittedReward:
    """Minimize L(outcomes) + L(step labels) + L(damaged copies) + ½ λ ‖w‖², each weight held to its sign.

    Each L is a weighted sum of log(1 + exp(−w · (φ(better) − φ(worse)))). The penalty λ is chosen on the
    validation tasks, which then join the training ones.
    """
    config = problem.config
    design = problem.design
    difficulty, outcomes = _outcome_term(problem)
    turn_rows, label_term = _label_term(problem, first_row=problem.threshold + 1)
    copy_rows, damage_terms = _damage_terms(problem, first_row=problem.threshold + 1 + len(turn_rows))
    copies = design.copied_totals[copy_rows]
    columns = _reward_columns(problem, copies)
    matrix = problem.matrix(columns, design.turns[turn_rows], copies)
    signs = [FREE if "signs" in config.without else GROUPS[design.features[i][0]].sign for i in columns]
    bounds = np.array([*signs, FREE])
    terms = [label_term, *damage_terms.values()]

    valid_ids = set(problem.fold.valid.ids)
    is_valid = np.array([rollout.dialogue_id in valid_ids for rollout in problem.rollouts])
    training = _weighed(outcomes, terms, ~is_valid)
    fitted = _weighed(outcomes, [], ~is_valid)
    held = _weighed(outcomes, [], is_valid)
    history: History = []
    weights = None
    for step, penalty in enumerate([config.regularization] if config.regularization else PENALTIES, 1):
        weights = fit_weights(matrix, training, penalty, bounds, weights)
        valid_loss = mean_loss(matrix, weights, held)
        is_right = (np.sign(margins(matrix, weights, held)) + 1) / 2
        row = {"step": step, "epoch": step, "regularization": penalty}
        row |= {"train_loss": mean_loss(matrix, weights, fitted), "valid_loss": valid_loss}
        row["valid_accuracy"] = float(
            np.average(is_right, weights=[preference.weight for preference in held])
        )
        history.append(row | {"best": all(valid_loss < earlier["valid_loss"] for earlier in history)})
    chosen = [row["regularization"] for row in history if row["best"]][-1]
    weights = fit_weights(matrix, _weighed(outcomes, terms, is_valid | True), chosen, bounds, weights)
    return FittedReward(problem.named(columns, weights), difficulty, history, list(damage_terms))


def _outcome_term(problem: Problem) -> tuple[dict[str, float], _Term]:
    """Pairs within a task; or with one attempt at each, every outcome beyond what its request predicts."""
    difficulty: dict[str, float] = {}
    preferences = problem.pairs
    if not problem.corpus.has_repeats:
        offsets = None
        if "difficulty" not in problem.config.without:
            requests = Requests.of(
                problem.rollouts, problem.task, problem.design.min_tasks, problem.design.secret_words
            )
            passed = np.array(problem.passed, dtype=float)
            difficulty = requests.weights(passed)
            offsets = special.logit(
                requests.predicted(passed).clip(_LEAST_CHANCE, 1 - _LEAST_CHANCE)
            ).tolist()
        preferences = singles(problem.labels, problem.threshold, offsets)
    return difficulty, _Term(preferences, [min(single.better, single.worse) for single in preferences])


def _label_term(problem: Problem, first_row: int) -> tuple[list[int], _Term]:
    """Pairs of turns that step labels put in order, and the rows of `design.turns` that they need."""
    term = _Term([], [])
    rows: dict[int, int] = {}
    for owner, rollout in enumerate(problem.rollouts if problem.config.turn_labels else ()):
        turn_pairs = ordered_turns(rollout)
        drawn = problem.rng.sample(turn_pairs, min(len(turn_pairs), _MAX_TURN_PAIRS))
        start = problem.design.first_turns[problem.indexes[owner]]
        for pair in drawn:
            better, worse = (rows.setdefault(start + turn, first_row + len(rows)) for turn in pair)
            term.preferences.append(Preference(better, worse, 1 / len(drawn), _SHARP))
            term.owners.append(owner)
    return list(rows), term


def _damage_terms(problem: Problem, first_row: int) -> tuple[list[int], dict[str, _Term]]:
    """Each pass over its damaged copies, and the rows of `design.copied_totals` that they need."""
    owners = {rollout.key: index for index, rollout in enumerate(problem.rollouts)}
    rows: list[int] = []
    terms: dict[str, _Term] = {}
    for row, (original, damage) in enumerate(problem.design.copies):
        if original in owners:
            term = terms.setdefault(
                damage, _Term([], [], problem.config.probe_weight * DAMAGE_SHARES[damage])
            )
            term.preferences.append(
                Preference(
                    owners[original],
                    first_row + len(rows),
                    1.0,
                    _SHARP_STOP if damage == "early stop" else _SHARP,
                )
            )
            term.owners.append(owners[original])
            rows.append(row)
    return rows, terms


def _reward_columns(problem: Problem, copies: sparse.csr_array) -> list[int]:
    """A damaged copy may bring a new feature, but no word that too few tasks used."""
    features = problem.design.features
    is_wanted = problem.is_common.copy()
    known = {item for column in np.flatnonzero(is_wanted).tolist() for item in features[column]}
    is_new = (abs(copies).sum(0) > 0) & (problem.task_counts == 0) & problem.design.is_usable
    for column in np.flatnonzero(is_new).tolist():
        is_wanted[column] = all(item in known or not isinstance(item, str) for item in features[column][1:])
    # Only a word that is common in failures, and in no pass, may cost. Otherwise deleting a pass's words
    # pays.
    in_passes = abs(problem.totals[np.flatnonzero(problem.passed)]).sum(0) > 0
    is_rare = problem.task_counts < _COMMON_WORD * len(set(problem.task))
    is_wanted &= ~(
        (in_passes | is_rare) & np.array([feature[0] in ("word", "length") for feature in features])
    )
    return [column for column in problem.columns(is_wanted) if GROUPS[features[column][0]].sign is not None]


def _weighed(outcomes: _Term, terms: Sequence[_Term], is_used: np.ndarray) -> list[Preference]:
    def used(term: _Term) -> list[Preference]:
        return [
            preference
            for preference, owner in zip(term.preferences, term.owners, strict=True)
            if is_used[owner]
        ]

    preferences = used(outcomes)
    total = sum(preference.weight for preference in preferences)
    for term in terms:
        kept = used(term)
        factor = _LABELLED_ROLLOUT
        if kept and term.share is not None:
            # A term with few examples must not make each of them count for many.
            factor = min(term.share * total / sum(preference.weight for preference in kept), factor)
        preferences += [preference._replace(weight=preference.weight * factor) for preference in kept]
    return preferences


def fit_predictor(problem: Problem) -> tuple[dict[Feature, float], dict[Key, float]]:
    """Minimize L(pairs) + L(single outcomes) + ½ λ ‖w‖², with free signs.

    Also returns each rollout's score from a fit without its group of tasks, to calibrate on.
    """
    columns = problem.columns(problem.is_common)
    owners = {rollout.key: index for index, rollout in enumerate(problem.rollouts)}
    stopped = {
        row: owners[copy.original]
        for row, copy in enumerate(problem.design.copies)
        if copy.damage == "early stop" and copy.original in owners
    }
    matrix = problem.matrix(columns, problem.design.copied_totals[list(stopped)])
    free = np.zeros(len(columns) + 1)
    alone = singles([float(passed) for passed in problem.passed], problem.threshold)
    preferences = [
        *problem.pairs,
        *(single._replace(weight=SINGLE_WEIGHT * single.weight) for single in alone),
    ]
    rollouts = [min(preference.better, preference.worse) for preference in preferences]
    # Where no run gave up, nothing else would say that unfinished work fails.
    for row, owner in enumerate(stopped.values(), problem.threshold + 1):
        preferences.append(Preference(problem.threshold, row, STOPPED_WEIGHT))
        rollouts.append(owner)
    part_of = _parts(problem.rollouts, problem.design.pool.grouping.of)
    penalties = [problem.config.regularization] if problem.config.regularization else PREDICTOR_PENALTIES

    losses = np.zeros(len(penalties))
    scores = np.zeros((len(penalties), len(problem.rollouts)))
    starts = np.zeros((len(penalties), len(free)))
    for part in np.unique(part_of):
        is_held = part_of[rollouts] == part
        held = [preferences[i] for i in np.flatnonzero(is_held[: len(preferences) - len(stopped)])]
        training = [preferences[i] for i in np.flatnonzero(~is_held)]
        weights = None
        for row, penalty in enumerate(penalties):
            weights = fit_weights(matrix, training or held, penalty, free, weights)
            losses[row] += len(held) * mean_loss(matrix, weights, held)
            scores[row, part_of == part] = _centred(matrix @ weights, problem.threshold)[part_of == part]
            starts[row] += weights / PREDICTOR_PARTS
    best = int(losses.argmin())
    weights = fit_weights(matrix, preferences, penalties[best], free, starts[best])
    held_out = {
        rollout.key: float(score) for rollout, score in zip(problem.rollouts, scores[best], strict=True)
    }
    return problem.named(columns, weights) | {BIAS: rounded(-_THRESHOLD_VALUE * weights[-1:])[0]}, held_out


def _centred(scores: Floats, threshold: int) -> Floats:
    return cast(Floats, scores[:threshold] - scores[threshold])


def _parts(rollouts: Sequence[Rollout], groups: Mapping[str, str]) -> np.ndarray:
    names = sorted(
        {groups[rollout.dialogue_id] for rollout in rollouts}, key=lambda name: hashed_fraction(name, 1)
    )
    part_of = {name: place % PREDICTOR_PARTS for place, name in enumerate(names)}
    return np.array([part_of[groups[rollout.dialogue_id]] for rollout in rollouts])


def rounded(weights: Floats) -> list[float]:
    """Sums of these are exact, in whatever order they are added."""
    return cast(list[float], (np.round(weights * 2**20) / 2**20).tolist())
