"""The pictures that show dialogue text, from the demo's run: python -m tests.benchmarks.pictures"""

import tempfile
from pathlib import Path

import rewardlab as rl
from rewardlab.plots.figures import figure_tables, save_figures
from tests.benchmarks.common import FIGURES
from tests.explorer.lab import command, notebook_page
from tests.helpers import ROOT

RUN, DIALOGUE = ROOT / "runs" / "demo", "demo0233"  # a test dialogue with two kinds of mistake
CELL = f"""
import rewardlab as rl
run = {str(RUN)!r}
rl.explore(rl.Scores.load(run).held_out(), model=rl.RewardModel.load(run), dialogue_id={DIALOGUE!r})
"""

if __name__ == "__main__":
    found = figure_tables(rl.Scores.load(RUN), dialogue_id=DIALOGUE)
    save_figures({name: found[name] for name in ("transcript", "turn_rewards", "heatmap")}, FIGURES)
    with (
        tempfile.TemporaryDirectory() as folder,
        notebook_page(Path(folder), CELL, size=(1300, 1300)) as page,
    ):
        page.locator(".rl-edit-turn select").select_option(label="1")
        page.get_by_role("button", name="Which words count?").click()
        page.wait_for_selector(".rl-words small")
        for theme in ("Light", "Dark"):
            command(page, "apputils:change-theme", theme=f"JupyterLab {theme}")
            page.wait_for_timeout(5000)
            page.locator(".rl-explorer").screenshot(path=ROOT / "docs" / f"explorer-{theme.lower()}.png")
