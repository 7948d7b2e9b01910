"""Discounted returns and advantages, as tables and files."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd

from rewardlab.data.files.reading import PathLike
from rewardlab.data.files.writing import write, write_csv, write_json, write_json_lines
from rewardlab.data.labels import label_of
from rewardlab.data.returns import (
    Floats,
    check_shares,
    discounted_returns,
    leave_one_out,
    positive_returns,
)
from rewardlab.data.rollouts import Rollout
from rewardlab.data.scores import Scores, turn_table
from rewardlab.errors import InputError, listing, unknown
from rewardlab.export.values import RewardsOf, redistribution

FORMATS = ("parquet", "csv", "jsonl", "caspi")


def advantages(
    scores: Scores, *, gamma: float = 1.0, keep_outcome: bool | None = None, lam: float = 1.0
) -> pd.DataFrame:
    """Each turn's return, less the mean return of the task's other rollouts at that turn (leave-one-out).

    A task's only attempt is compared with the other tasks' rollouts. A reference is in nobody's baseline.

    Parameters
    ----------
    scores : The rewards.
    gamma : The discount.
    keep_outcome : Whether the scorer only moves credit, so that a rollout's rewards add up to its outcome.
        By default a `RewardModel` does, where outcomes are known. True needs every outcome.
    lam : GAE's λ. At `lam` = `gamma` = 1 the gradient is the outcome's own; lower trusts the model more.

    Returns
    -------
    `scores.turns` with `discounted_return` and `advantage`. The text is not masked.

    Examples
    --------
    >>> import rewardlab as rl
    >>> scores = rl.score(lambda rollout: len(rollout.turns), rl.demo_corpus(dialogues=4), label="success")
    >>> table = rl.advantages(scores, keep_outcome=True)
    >>> totals = table.groupby(["dialogue_id", "rollout_id"])["reward"].sum()
    >>> sorted(set(totals.round(6).abs()))
    [0.0, 1.0]
    """
    check_shares(gamma=gamma, lam=lam)
    moved = redistribution(scores, keep_outcome)
    paid = _paying(scores, moved)
    gains = _against_others(paid, moved, gamma * lam if moved else gamma)
    return _with_returns(paid, gamma).assign(advantage=np.concatenate([[], *gains]))


def _with_returns(scores: Scores, gamma: float) -> pd.DataFrame:
    returns = (discounted_returns(rewards, gamma) for rewards in scores.rewards)
    return turn_table(scores).assign(discounted_return=np.concatenate([[], *returns]))


def _paying(scores: Scores, moved: RewardsOf | None) -> Scores:
    return replace(scores, rewards=list(map(moved, scores.corpus.rollouts))) if moved else scores


def _against_others(scores: Scores, moved: RewardsOf | None, gamma: float) -> list[Floats]:
    """Against the other samples of the rollout's task, or if it has none, those of every task."""

    def counts(rollout: Rollout) -> bool:
        """A guessed outcome is in nobody's baseline."""
        return not (rollout.is_reference or (moved and np.isnan(label_of(rollout, scores.label))))

    def compared(paid: Scores, group: Sequence[Rollout]) -> dict[tuple[str, str], Floats]:
        is_sample = list(map(counts, group))
        gains = leave_one_out([discounted_returns(paid[r.key], gamma) for r in group], is_sample)
        samples = sum(is_sample)
        return {r.key: gain for r, gain in zip(group, gains, strict=True) if samples > counts(r)}

    by_key = {
        key: gain
        for attempts in scores.corpus.by_task.values()
        for key, gain in compared(scores, attempts).items()
    }
    if len(by_key) < len(scores.rewards):
        whole = _paying(scores.selected_from, moved) if scores.selected_from else scores
        by_key = compared(whole, whole.corpus.rollouts) | by_key
    if any(r.key not in by_key and not r.is_reference for r in scores.corpus.rollouts):
        raise InputError("An advantage needs other rollouts to compare with. Score at least two.")
    return [by_key.get(rollout.key, rewards * np.nan) for rollout, rewards in scores.items()]


def export_returns(
    scores: Scores,
    path: PathLike,
    *,
    gamma: float | None = None,
    format: str | None = None,
    with_advantages: bool = False,
    keep_outcome: bool | None = None,
    lam: float = 1.0,
) -> Path:
    """Write each turn's reward and discounted return to a file. The text is not masked.

    Parameters
    ----------
    scores : The rewards.
    path : The file. With `format="caspi"`, a folder will do.
    gamma : The discount. By default 0.9, or with advantages 1, as in `advantages`.
    format : "parquet", "csv", "jsonl" or "caspi"; by default the path's suffix. In a CSV, text that a
        spreadsheet would run as a formula gets a leading `'`.
    with_advantages : Whether to write the table of `advantages`.
    keep_outcome, lam : As in `advantages`. Plain returns keep the outcome only if `keep_outcome=True`.

    Returns
    -------
    The file's path.

    Examples
    --------
    >>> import rewardlab as rl
    >>> scores = rl.score(lambda rollout: 1, rl.demo_corpus(dialogues=2))
    >>> rl.export_returns(scores, getfixture("tmp_path") / "returns.csv").name
    'returns.csv'
    """
    path = Path(path)
    if gamma is None:
        gamma = 1.0 if with_advantages else 0.9
    format = format or ("caspi" if path.name.startswith("fn_Gs_") else path.suffix.lower()[1:])
    if format not in FORMATS:
        raise InputError(f"{path}: {unknown('export format', format, FORMATS)}")
    if with_advantages and format != "caspi":
        table = advantages(scores, gamma=gamma, keep_outcome=keep_outcome, lam=lam)
    else:
        scores = _paying(scores, redistribution(scores, bool(keep_outcome)))
        if format == "caspi":
            return _write_for_caspi(scores, path, gamma)
        table = _with_returns(scores, gamma)
    if format == "jsonl":
        return write_json_lines(path, table.to_dict("records"))  # DataFrame.to_json would round
    return write_csv(table, path) if format == "csv" else write(path, partial(table.to_parquet, index=False))


def _write_for_caspi(scores: Scores, path: Path, gamma: float) -> Path:
    """The human turns' returns, never negative, since its trainer multiplies the likelihood loss by them.

    Given a folder, the file gets the name that its reader splits.
    """
    if lacking := [d.id for d in scores.corpus if not any(r.is_reference for r in d.rollouts)]:
        raise InputError(
            f"CASPI's file holds the human turns, and these dialogues have no reference rollout: "
            f"{listing(lacking, 3)}. Export as Parquet, CSV or JSON Lines instead."
        )
    if path.suffix != ".json":
        origin = scores.corpus.origin
        if "k" not in origin:
            raise InputError(
                "These scores do not come from CASPI's reward reports, so K is unknown. "
                f"Give the file's whole name, such as {path / 'fn_Gs_10_0.0_resp_soft.json'}."
            )
        action = "act" if scores.training.action == "act" else "resp"
        path = path / f"fn_Gs_{origin['k']}_{float(gamma)}_{action}_{origin['metric']}.json"
    humans = [
        (rollout, discounted_returns(rewards, gamma))
        for rollout, rewards in scores.items()
        if rollout.is_reference
    ]
    weights = iter(positive_returns(np.concatenate([returns for _, returns in humans])).tolist())
    return write_json(
        path,
        {
            r.dialogue_id: {str(n): {"G": next(weights), "gamma": float(gamma)} for n in r.turn_numbers}
            for r, _ in humans
        },
    )
