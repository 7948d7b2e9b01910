"""The published recipes with their own facebook/bart-base: python -m benchmarks.published [full]

By default, `rewardnet-2023` within a budget that suits one CPU core, beside the default encoder on the same
data. `full` needs a GPU: both presets unchanged, on the whole split.
"""

import sys

import rewardlab as rl
from benchmarks.common import FIGURES, SPLIT, WORK, multiwoz, wide
from rewardlab.evaluation.methods import curves_table
from rewardlab.plots.figures import save_figures
from rewardlab.reward.neural.settings import DEFAULT_ENCODER, PRESETS

BUDGET = {"preset": "rewardnet-2023", "accumulate": 1, "max_epochs": 1, "validations_per_epoch": 4}
BUDGET_TASKS = (80, 10, 12)
WITHIN_BUDGET = {
    "bart-base": BUDGET,
    "default encoder": BUDGET | {"encoder": DEFAULT_ENCODER, "learning_rate": 5e-4},
}
FULL = {preset: {"preset": preset} for preset in PRESETS}


def measure(recipes, parts, out, **options):
    train, valid, test = parts
    models = {name: rl.train(train, valid, out=out / name, **own | options) for name, own in recipes.items()}
    table = rl.compare_methods({name: [model.score(test)] for name, model in models.items()})
    histories = {name: [one.history.rename(columns={"step": "updates"})] for name, one in models.items()}
    return wide(table), curves_table(histories, "updates", "valid_loss")


if __name__ == "__main__":
    parts, size = multiwoz().split_by(SPLIT), "full" if sys.argv[1:] == ["full"] else "budget"
    if size == "budget":
        parts = [
            part.select(part.ids[:: len(part) // n][:n]) for part, n in zip(parts, BUDGET_TASKS, strict=True)
        ]
    table, curves = measure(FULL if size == "full" else WITHIN_BUDGET, parts, WORK / "published" / size)
    save_figures(
        {f"table-published_{size}": table, f"progress-published_{size}": curves}, FIGURES / "multiwoz"
    )
