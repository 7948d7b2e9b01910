"""Today's methods beside ours, through the methods notebook: python -m benchmarks.methods [NAME ...]"""

import sys

import rewardlab as rl
from benchmarks.common import DATA, FIGURES, SPLIT, WORK, multiwoz
from rewardlab.cli.execution import execute
from rewardlab.plots.figures import read_table, save_figures
from rewardlab.runs.parameters import NOTEBOOKS

# Each has its subject's folder of figures, and is cut to a size that a CPU allows.
SETS = {
    "multiwoz": ("multiwoz", {"data": str(WORK / "methods.jsonl"), "split": str(SPLIT), "tasks": 300}),
    "workbench": (
        "agents",
        {
            "data": str(DATA / "agents" / "workbench.jsonl.gz"),
            "split": str(DATA / "agents" / "workbench.split.json"),
            "tasks": 250,
        },
    ),
}

if __name__ == "__main__":
    for name in sys.argv[1:] or SETS:
        subject, parameters = SETS[name]
        if name == "multiwoz":
            rl.save_corpus(multiwoz(), parameters["data"])
        run = WORK / f"methods-{name}"
        tuning = {"out": str(run), "rates": [1.0, 3.0]}
        execute(NOTEBOOKS / "methods.ipynb", parameters | tuning, run / "notebooks" / "methods.ipynb")
        save_figures({"methods-others": read_table(run / "figures" / "methods.csv")}, FIGURES / subject)
