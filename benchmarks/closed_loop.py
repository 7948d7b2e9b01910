"""Ways of giving credit, through the closed_loop notebook: python -m benchmarks.closed_loop"""

import pandas as pd

from benchmarks.common import FIGURES, WORK, wide
from rewardlab.cli.execution import execute
from rewardlab.plots.figures import read_table, save_figures
from rewardlab.runs.parameters import NOTEBOOKS

STEPS = 30

if __name__ == "__main__":
    run = WORK / "closed_loop"
    parameters = {
        "out": str(run),
        "horizons": [STEPS],
        "rollouts": 960,
        "seeds": list(range(10)),
        "tune": True,
    }
    execute(NOTEBOOKS / "closed_loop.ipynb", parameters, run / "notebooks" / "closed_loop.ipynb")
    results = read_table(run / "exports" / f"results-{STEPS}.csv")
    settings = pd.read_csv(run / "exports" / f"settings-{STEPS}.csv").rename(columns={"name": "method"})
    tables = {
        "table-closed_loop": wide(results, "mean success").drop(columns="control").merge(settings),
        "progress-closed_loop": read_table(run / "figures" / f"progress-{STEPS}.csv"),
    }
    save_figures(tables, FIGURES / "policies")
