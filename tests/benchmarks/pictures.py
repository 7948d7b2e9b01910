"""The pictures that show dialogue text, from the demo's run: python -m tests.benchmarks.pictures"""

import tempfile
from pathlib import Path

from rewardlab.analysis.figures import read_table, save_figures
from tests.analysis.lab import command, notebook_page
from tests.benchmarks.common import FIGURES
from tests.helpers import ROOT

RUN = ROOT / "runs" / "demo"
CELL = f"""
import rewardlab as rl
run = {str(RUN)!r}
rl.explore(rl.Scores.load(run).held_out(), model=rl.RewardModel.load(run))
"""

if __name__ == "__main__":
    names = ("transcript", "turn_rewards", "heatmap")
    save_figures({name: read_table(RUN / "figures" / f"{name}.csv") for name in names}, FIGURES)
    with (
        tempfile.TemporaryDirectory() as folder,
        notebook_page(Path(folder), CELL, size=(1300, 1300)) as page,
    ):
        page.locator(".rl-dialogues option").nth(2).click()
        page.get_by_role("button", name="Which words count?").click()
        page.wait_for_selector(".rl-words small")
        for theme in ("Light", "Dark"):
            command(page, "apputils:change-theme", theme=f"JupyterLab {theme}")
            page.wait_for_timeout(5000)
            page.locator(".rl-explorer").screenshot(path=ROOT / "docs" / f"explorer-{theme.lower()}.png")
