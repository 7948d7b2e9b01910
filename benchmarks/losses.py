"""The paper's question, through the sweep notebook: python -m benchmarks.losses"""

import sys

from benchmarks.common import FIGURES, WORK, multiwoz
from rewardlab.cli.commands import main
from rewardlab.plots.figures import read_table, save_figures

if __name__ == "__main__":
    multiwoz()
    if status := main(["run", "sweep", "-p", "data", f"{WORK}/multiwoz.jsonl", "-p", "out", f"{WORK}/sweep"]):
        sys.exit(status)
    save_figures({"sweep": read_table(WORK / "sweep" / "figures" / "sweep.csv")}, FIGURES / "multiwoz")
