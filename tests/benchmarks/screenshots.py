"""The README's pictures of the explorer, from the demo's run: python -m tests.benchmarks.screenshots"""

import tempfile
from pathlib import Path

from tests.analysis.lab import command, notebook_page
from tests.helpers import ROOT

CELL = f"""
import rewardlab as rl
run = {str(ROOT / "runs" / "demo")!r}
rl.explore(rl.Scores.load(run).held_out(), model=rl.RewardModel.load(run))
"""

if __name__ == "__main__":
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
