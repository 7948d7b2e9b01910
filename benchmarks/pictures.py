"""The pictures that show text, from the generated agent logs: python -m benchmarks.pictures"""

import tempfile
from pathlib import Path
from random import Random

import rewardlab as rl
from benchmarks.common import FIGURES, WORK
from rewardlab.agents.examples import tool_use_logs
from rewardlab.plots.figures import figure_tables, save_figures
from rewardlab.plots.view import dialogue
from tests.helpers import ROOT
from tests.plots.explorer.lab import command, notebook_page

RUN = WORK / "agent demo"
CELL = f"""
import rewardlab as rl
rl.explore(rl.Scores.load({str(RUN)!r}), model=rl.RewardModel.load({str(RUN)!r}))
"""
LIVE = "import rewardlab as rl\nrl.live(*rl.demo_corpus().split(valid=0.2, test=0)[:2])"


def one_mistake(demo):
    """A short task, with a faultless rollout and one whose only mistake is a wrong venue."""
    for task in demo:
        for rollout in task.rollouts:
            mistakes = [turn.kind for turn in rollout.turns if not turn.label]
            if mistakes == ["wrong venue"] and len(rollout.turns) == 4:
                good = next(one for one in task.rollouts if all(turn.label for turn in one.turns))
                return task.id, [good.rollout_id, rollout.rollout_id]
    raise LookupError


# Replies of a shop's support, each with the customer's reaction and what it adds to the rating.
EXCHANGES = {
    "opening": [("Could you give me the order number?", "It is on the receipt: 4471.", 0)],
    "middle": [
        ("I found it. It arrives tomorrow before noon.", "Great, that is a relief.", 1),
        ("Let me look that up for you.", "Okay.", 0),
        ("Please check our website for that.", "I already did. That is no help at all.", -1),
    ],
    "offer": [
        ("I have also refunded the shipping cost.", "Oh, that is kind. Thank you!", 1),
        ("I cannot change the shipping cost.", "That is disappointing.", -1),
        ("Is there anything else?", "No, that is all.", 0),
    ],
}


def support_chats():
    rng, records = Random(0), []
    for number in range(300):
        exchanges = [rng.choice(options) for options in EXCHANGES.values()]
        messages = [{"role": "user", "content": f"My parcel is {rng.randint(2, 9)} days late."}]
        for reply, reaction, _ in exchanges:
            messages += [{"role": "assistant", "content": reply}, {"role": "user", "content": reaction}]
        rating = 3 + sum(worth for *_, worth in exchanges)
        records.append({"task_id": f"chat{number}", "rating": rating, "messages": messages})
    return rl.load_corpus(records, join_tasks=False)


if __name__ == "__main__":
    corpus = rl.load_corpus(tool_use_logs())
    scores = rl.train(corpus, folds=3, out=RUN).score(corpus)
    scores.save(RUN / "scores")
    found = figure_tables(scores)
    save_figures(
        {name: found[name] for name in ("causes", "findings", "transcript", "turn_rewards", "heatmap")},
        FIGURES / "demo",
    )
    chats = support_chats()
    save_figures(
        {"transcript-chats": figure_tables(rl.train(chats).score(chats))["transcript"]}, FIGURES / "demo"
    )
    demo = rl.demo_corpus()
    rewarded = rl.train(demo, folds=5).score(demo)
    save_figures({"transcript-dialogue": dialogue(rewarded, *one_mistake(demo))}, FIGURES / "demo")
    with tempfile.TemporaryDirectory() as folder, notebook_page(Path(folder), LIVE) as page:
        page.wait_for_selector("text=loss='pairwise'")
        page.add_style_tag(content=".Toastify { display: none }")
        page.locator(".widget-dropdown select").first.select_option(label="listnet")
        page.wait_for_selector("text=loss='listnet'")
        page.locator(".jp-Cell-outputArea").first.screenshot(path=ROOT / "docs" / "live.png")
    with (
        tempfile.TemporaryDirectory() as folder,
        notebook_page(Path(folder), CELL, size=(1400, 1150)) as page,
    ):
        page.wait_for_selector(".rl-explorer .rl-bar")
        page.locator(".rl-causes .rl-bar", has_text="amount").click()
        page.add_style_tag(content=".Toastify { display: none }")
        for theme in ("Light", "Dark"):
            command(page, "apputils:change-theme", theme=f"JupyterLab {theme}")
            page.wait_for_timeout(5000)
            page.locator(".rl-explorer").screenshot(path=ROOT / "docs" / f"explorer-{theme.lower()}.png")
