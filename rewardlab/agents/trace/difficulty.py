"""What a request alone says of its outcome. With one attempt at each task, a reward is fitted beyond it."""

import math
from collections.abc import Collection, Sequence

import numpy as np

from rewardlab.agents.steps.description import request_features
from rewardlab.data.returns import Floats
from rewardlab.data.rollouts import Rollout

_PARTS = 4
_INVERSE_PENALTIES = (1, 1 / 4, 1 / 16)


def fit_difficulty(
    rollouts: Sequence[Rollout],
    passed: Sequence[bool],
    tasks: Sequence[str],
    min_tasks: int,
    left_out: Collection[str],
) -> tuple[dict[str, float], Floats]:
    """Weights on the request's words, and each rollout's log-odds of passing from a fit without its task."""
    from sklearn.feature_extraction.text import CountVectorizer
    from sklearn.linear_model import LogisticRegression
    from sklearn.metrics import log_loss
    from sklearn.model_selection import StratifiedGroupKFold, cross_val_predict

    asked = [request_features(rollout).difference(left_out) for rollout in rollouts]
    sides = [{task for task, did in zip(tasks, passed, strict=True) if did == side} for side in (True, False)]
    vectorizer = CountVectorizer(analyzer=list, binary=True)
    if min(map(len, sides)) < _PARTS or not any(asked):
        return {}, np.zeros(len(rollouts))
    matrix = vectorizer.fit_transform(asked)
    is_common = np.asarray(matrix.sum(0))[0] >= min_tasks
    if not is_common.any():
        return {}, np.zeros(len(rollouts))
    matrix = matrix[:, is_common]

    best_loss = math.inf
    chosen = 1.0
    log_odds = np.zeros(len(rollouts))
    for inverse_penalty in _INVERSE_PENALTIES:
        model = LogisticRegression(C=inverse_penalty, max_iter=300)
        folds = StratifiedGroupKFold(_PARTS)
        predicted = cross_val_predict(
            model, matrix, passed, groups=tasks, cv=folds, method="decision_function"
        )
        if (loss := log_loss(passed, 1 / (1 + np.exp(-predicted)))) < best_loss:
            best_loss = loss
            chosen = inverse_penalty
            log_odds = predicted
    weights = LogisticRegression(C=chosen, max_iter=300).fit(matrix, passed).coef_[0]
    names = vectorizer.get_feature_names_out()[is_common]
    return dict(zip(names.tolist(), weights.round(6).tolist(), strict=True)), log_odds
