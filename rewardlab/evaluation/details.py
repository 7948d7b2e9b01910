"""The ranking in detail: without shortcuts, by whole systems, and where it is most wrong."""

import numpy as np
import pandas as pd

from rewardlab.data.scores import Scores
from rewardlab.evaluation import rankings
from rewardlab.evaluation.bootstrap import ratio, task_resamples
from rewardlab.evaluation.comparison import Ranking, main_metrics
from rewardlab.evaluation.judging import as_table, judged


def shortcuts(
    scores: Scores, *others: Scores, resamples: int = 1000, seed: int = 0, held_out: bool = True
) -> pd.DataFrame:
    """Ranking accuracy where neither length nor knowing the source can help.

    Parameters
    ----------
    scores, *others : The rewards of one or more scorers.
    resamples, seed : Of the bootstrap over tasks.
    held_out : Whether to leave out the tasks that training saw.

    Returns
    -------
    The columns of `compare`. The statistic "similar_length" takes pairs within 10% of each other's word
    count. "unseen_sources" takes pairs of sources that the scorer never trained on, if there are any.

    Examples
    --------
    >>> import rewardlab as rl
    >>> scores = rl.score(lambda rollout: rollout.metrics["success"], rl.demo_corpus(dialogues=10))
    >>> rl.shortcuts(scores)["statistic"].unique().tolist()
    ['similar_length']
    """
    compared = judged([scores, *others], held_out)
    ranking = Ranking(compared, resamples, seed)
    return compared.announced(as_table(ranking.without_shortcuts(ranking.metrics)))


def systems(scores: Scores, *, resamples: int = 1000, seed: int = 0, held_out: bool = True) -> pd.DataFrame:
    """How whole systems compare, by the reward and by each metric.

    Parameters
    ----------
    scores : The rewards.
    resamples, seed : Of the bootstrap over tasks.
    held_out : Whether to leave out the tasks that training saw.

    Returns
    -------
    A row for each source, best first. `relative_reward` is its mean distance from the task's mean total, or
    where sources mostly do not share tasks, from the corpus's. That and each metric's mean have a 95%
    interval in `NAME_low` and `NAME_high`. `attrs["spearman"]` holds the reward's rank correlation with
    each metric.

    Examples
    --------
    >>> import rewardlab as rl
    >>> table = rl.systems(rl.score(lambda rollout: rollout.metrics["success"], rl.demo_corpus(dialogues=20)))
    >>> round(table.attrs["spearman"]["success"], 2), bool((table["success_low"] <= table["success"]).all())
    (1.0, True)
    """
    compared = judged([scores], held_out)
    corpus = compared.first.corpus
    table = compared.first.rollouts
    metrics = list(corpus.metrics)
    tasks = table.groupby(corpus.task_numbers)
    totals = table["total_reward"]
    is_shared = tasks["source"].transform("nunique") > 1
    centred = totals - totals.mean()
    if is_shared.mean() >= 0.5:
        centred = (totals - tasks["total_reward"].transform("mean"))[is_shared]
    draws = task_resamples(corpus, resamples, seed)
    rows = []
    for source, of_source in table.assign(relative_reward=centred).groupby("source"):
        means: dict[str, float] = {}
        bounds: dict[str, float] = {}
        for name in ("relative_reward", *metrics):
            by_task = of_source.groupby("dialogue_id")[name].agg(["sum", "count"])
            sums, counts = by_task.reindex(corpus.ids, fill_value=0).to_numpy(float).T
            estimate = ratio(sums, counts, draws).columns()
            means[name] = estimate["value"]
            bounds |= {f"{name}_low": estimate["low"], f"{name}_high": estimate["high"]}
        rows.append({"source": source, **means, "rollouts": len(of_source), **bounds})
    result = pd.DataFrame(rows).sort_values("relative_reward", ascending=False, ignore_index=True)
    correlations = result[["relative_reward", *metrics]].corr(method="spearman")
    result.attrs["spearman"] = correlations.loc["relative_reward", metrics].to_dict()
    return compared.announced(result)


def disagreements(scores: Scores, *, most: int = 20, held_out: bool = True) -> pd.DataFrame:
    """The pairs of rollouts that the reward ranks most firmly the wrong way round.

    Parameters
    ----------
    scores : The rewards.
    most : The number of pairs to list for each metric.
    held_out : Whether to leave out the tasks that training saw.

    Returns
    -------
    A row for each pair: metric, dialogue_id, better, worse, metric_gap and reward_gap, which is negative.

    Examples
    --------
    >>> import rewardlab as rl
    >>> scores = rl.score(lambda rollout: -rollout.metrics["success"], rl.demo_corpus(dialogues=10))
    >>> rl.disagreements(scores, most=1).loc[0, ["metric_gap", "reward_gap"]].astype(float).tolist()
    [1.0, -1.0]
    """
    compared = judged([scores], held_out)
    ranking = Ranking(compared, 1)
    table = compared.first.rollouts
    totals = next(iter(ranking.totals.values()))
    ids = table["rollout_id"].to_numpy()
    rows = []
    for metric in main_metrics(compared.first):
        values = ranking.metrics[metric]
        wrong = []
        for better, worse in rankings.pairs(ranking.task, values):
            gaps = totals[better] - totals[worse]
            worst = np.argsort(gaps, kind="stable")[:most]
            wrong += [(gaps[k], better[k], worse[k]) for k in worst if gaps[k] < 0]
        for gap, i, j in sorted(wrong)[:most]:
            rows.append((metric, table["dialogue_id"][i], ids[i], ids[j], values[i] - values[j], gap))
    columns = ["metric", "dialogue_id", "better", "worse", "metric_gap", "reward_gap"]
    return compared.announced(pd.DataFrame(rows, columns=columns))
