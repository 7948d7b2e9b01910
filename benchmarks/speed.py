"""Every timing of docs/results.md, on a quiet machine: python -m benchmarks.speed [PART ...]"""

import json
import subprocess
import sys
import tempfile
from dataclasses import replace
from pathlib import Path
from statistics import median

import numpy as np
import pandas as pd
from playwright.sync_api import sync_playwright

import rewardlab as rl
from benchmarks import agents
from benchmarks.common import MULTIWOZ, multiwoz, seconds, untrained
from benchmarks.peers import padding, pipeline, products
from rewardlab.agents.examples import tool_use_logs
from tests.plots.explorer.lab import launch, notebook_page

WORKBENCH = agents.IN_FOLDS["workbench"]


def python(*arguments):
    return subprocess.run([sys.executable, *arguments], check=True, stdout=subprocess.PIPE).stdout


def compare():
    rng = np.random.default_rng(0)
    scores = rl.score(lambda rollout: rng.normal(size=len(rollout.turns)), multiwoz())
    took = seconds(lambda: rl.compare(scores, resamples=1000))
    print(f"compare on {len(scores.rewards):,} rollouts: {took:.2f} s")


def startup():
    for arguments in (["-c", "import rewardlab"], ["-m", "rewardlab", "--help"]):
        print(f"python {' '.join(arguments)}: {median(seconds(python, *arguments) for _ in range(5)):.2f} s")


def copies(corpus, turns):
    """The corpus again and again under new ids. Copies lie too far apart for scoring to reuse its work."""
    for copy in range(turns):
        for dialogue in corpus:
            yield from (replace(one, dialogue_id=f"{copy}-{dialogue.id}") for one in dialogue.rollouts)
            if (turns := turns - sum(len(one.turns) for one in dialogue.rollouts)) <= 0:
                return


def scale():
    at_scale(untrained(multiwoz().select(multiwoz().ids[::10])), multiwoz())


def agent_scale():
    at_scale(agents.trained("workbench"), rl.load_corpus(WORKBENCH))


def at_scale(model, corpus):
    with tempfile.TemporaryDirectory() as folder:
        model.save(Path(folder, "model"))
        rl.save_corpus(rl.Corpus.from_rollouts(copies(corpus, 1_000_000)), Path(folder, "corpus.jsonl"))
        print(pd.Series(json.loads(python("-m", "benchmarks.scale", folder))).round(2).to_string())


def reading():
    print(f"rewardlab inspect on workbench: {seconds(python, '-m', 'rewardlab', 'inspect', WORKBENCH):.1f} s")
    with tempfile.TemporaryDirectory() as folder:
        for number, log in enumerate(tool_use_logs(tasks=1667)[:10_000]):
            Path(folder, f"{number}.json").write_text(json.dumps(log))
        print(f"A folder of 10,000 files: {seconds(rl.load_corpus, folder):.1f} s")


def evaluator():
    ours = rl.score(lambda rollout: 0, multiwoz()).rollouts.set_index(["source", "dialogue_id"])
    theirs = pd.read_csv(MULTIWOZ / "expected" / "per_dialogue.csv", index_col=["system", "dialogue_id"])
    metrics = ["match", "success"]
    agrees = (ours[metrics] == theirs.loc[ours.index.tolist(), metrics].to_numpy()).groupby("source").mean()
    took = seconds(lambda: rl.multiwoz.evaluate("ubar.json", root=MULTIWOZ))
    print(f"Evaluating a system: {took:.1f} s; the least agreement: {agrees.min(axis=None):.1%}")


def explorer():
    """In a real JupyterLab, from running the cell until a transcript is on the screen."""
    corpus = rl.Corpus.from_rollouts(copies(rl.load_corpus(WORKBENCH), 100_000))
    with tempfile.TemporaryDirectory() as folder:
        agents.trained("workbench").score(corpus).save(Path(folder, "scores"))
        loading = "import rewardlab as rl\nscores = rl.Scores.load('scores')\nrl.explore\nprint('loaded')"
        with notebook_page(Path(folder), loading, "rl.explore(scores)") as page:
            page.wait_for_selector(".jp-OutputArea-output >> text=loaded")
            for what, selector in (("a transcript", ".rl-explorer .rl-turn"), ("the causes", ".rl-bar")):
                print(f"Then {seconds(page.wait_for_selector, selector):.1f} s until it shows {what}")
            page.wait_for_selector(".rl-explorer .rl-reason")
            assert page.inner_text(".rl-count").startswith(f"{len(corpus.rollouts):,} of")


def saved_pages():
    """From opening the file until a transcript is on the screen."""
    with tempfile.TemporaryDirectory() as folder, sync_playwright() as playwright:
        browser = launch(playwright)
        for name in ("workbench", "swe-verified-mini"):
            explorer = rl.explore(rl.load_corpus(agents.IN_FOLDS[name]))
            path = explorer.save_html(Path(folder, f"{name}.html"))
            page = browser.new_page(offline=True)
            took = seconds(page.goto, path.as_uri()) + seconds(page.wait_for_selector, ".rl-turn")
            print(f"{name}: {path.stat().st_size / 1e6:.0f} MB open in {took:.1f} s")


if __name__ == "__main__":
    every = (
        padding,
        pipeline,
        products,
        compare,
        startup,
        reading,
        agent_scale,
        scale,
        evaluator,
        explorer,
        saved_pages,
    )
    parts = {part.__name__: part for part in every}
    for name in sys.argv[1:] or parts:
        parts[name]()
