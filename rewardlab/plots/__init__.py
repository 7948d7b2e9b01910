"""Paper figures. Each takes scores, or the small table saved beside it, and returns its axes."""

from rewardlab.plots.curves import progress, success_vs_bleu
from rewardlab.plots.rewards import (
    agreement,
    by_kind,
    by_position,
    credit,
    heatmap,
    learning_curve,
    probes,
    sweep,
    system_ranking,
    total_vs_metric,
    transcript,
    turn_rewards,
)
from rewardlab.plots.style import save

__all__ = [
    "agreement",
    "by_kind",
    "by_position",
    "credit",
    "heatmap",
    "learning_curve",
    "probes",
    "progress",
    "save",
    "success_vs_bleu",
    "sweep",
    "system_ranking",
    "total_vs_metric",
    "transcript",
    "turn_rewards",
]
