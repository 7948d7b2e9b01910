"""What a request alone predicts, before any step. Rewards and findings both look beyond that."""

import math
from collections import Counter
from collections.abc import Collection, Sequence
from typing import Any, NamedTuple, Self

import numpy as np
from threadpoolctl import threadpool_limits

from rewardlab.data import Flags, Floats, Ints, Rollout
from rewardlab.data.tasks import first_request
from rewardlab.data.words import words

_PENALTY = 3.0
_FOLDS = 5
_MAX_WORDS = 1500
_MAX_CELLS = 2**25


def request_features(rollout: Rollout) -> set[str]:
    """What may tell a hard task from an easy one before any step: the request's words, and its length."""
    request = " ".join(first_request(rollout))
    lengths = (f"longer than {2**power}" for power in range(4, int(math.log2(len(request) + 1))))
    return {*filter(str.isalpha, words(request)), *lengths}


class Requests(NamedTuple):
    words: list[str]
    matrix: np.ndarray  # rollouts × words
    task: Ints

    @classmethod
    def of(
        cls, rollouts: Sequence[Rollout], task: Ints, min_tasks: int, hidden: Collection[str] = ()
    ) -> Self:
        asked = [request_features(rollout).difference(hidden) for rollout in rollouts]
        pairs = {(word, number) for request, number in zip(asked, task, strict=True) for word in request}
        counts = Counter(word for word, _ in sorted(pairs))
        common = counts.most_common(min(_MAX_WORDS, _MAX_CELLS // len(asked)))
        kept = [word for word, count in common if count >= min_tasks]
        matrix = np.array([[word in request for word in kept] for request in asked], np.float32)
        return cls(kept, matrix, task)

    def among(self, rows: Flags) -> Self:
        return self._replace(matrix=self.matrix[rows], task=self.task[rows])

    def predicted(self, values: Floats) -> Floats:
        """A ridge regression on the request's words, with each task predicted from the other folds."""
        fold = self.task % _FOLDS
        predicted = np.broadcast_to(values.mean(0), values.shape).copy()
        for held in (fold == number for number in np.unique(fold)):
            if self.words and not held.all():
                predicted[held] = self._fit(~held, values).predict(self.matrix[held])
        return predicted

    def weights(self, values: Floats) -> dict[str, float]:
        fitted = self._fit(self.task >= 0, values).coef_.round(6).tolist() if self.words else []
        return dict(zip(self.words, fitted, strict=True))

    def _fit(self, rows: Flags, values: Floats) -> Any:
        from sklearn.linear_model import Ridge

        with threadpool_limits(1):  # on so small a fit, threads only wait for each other
            return Ridge(_PENALTY, solver="cholesky").fit(self.matrix[rows], values[rows])
