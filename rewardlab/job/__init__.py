"""What the notebooks share. Copied notebooks import these names, so they stay supported."""

from rewardlab.data.labels import label_of
from rewardlab.job.outputs import (
    draw,
    draw_figures,
    figure_tables,
    keep,
    keep_figure,
    keep_findings,
    keep_methods,
    keep_results,
    keep_sweep,
    keep_verdict,
    verdict_of,
)
from rewardlab.job.parameters import (
    as_read,
    example_logs,
    export_plan,
    folder,
    for_a_judge,
    load,
    model_of,
    policy_options,
    require_same_run,
    scores_of,
    split,
    start,
    training_options,
)
from rewardlab.plots.markup import as_text, by_method, rates, side_by_side, with_intervals
from rewardlab.progress import progress_bar
from rewardlab.runs.functions import function

__all__ = [
    "as_read",
    "as_text",
    "by_method",
    "draw",
    "draw_figures",
    "example_logs",
    "export_plan",
    "figure_tables",
    "folder",
    "for_a_judge",
    "function",
    "keep",
    "keep_figure",
    "keep_findings",
    "keep_methods",
    "keep_results",
    "keep_sweep",
    "keep_verdict",
    "label_of",
    "load",
    "model_of",
    "policy_options",
    "progress_bar",
    "rates",
    "require_same_run",
    "scores_of",
    "side_by_side",
    "split",
    "start",
    "training_options",
    "verdict_of",
    "with_intervals",
]
