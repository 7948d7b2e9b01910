import re

import pytest
from playwright.sync_api import expect

from tests.explorer.lab import CHROMIUM, notebook_page

pytestmark = pytest.mark.skipif(not CHROMIUM, reason="Chromium is not installed")
expect.set_options(timeout=30_000)

CELL = """
import rewardlab as rl

def attempt(dialogue, passed, *responses):
    turns = tuple(rl.Turn(user="and?", response=text) for text in responses)
    name = "pass" if passed else "fail"
    return rl.Rollout(dialogue_id=dialogue, rollout_id=name, turns=turns, metrics={"passed": passed})

def good_words(rollout):
    return [turn.response.split().count("good") for turn in rollout.turns]

corpus = rl.Corpus.from_rollouts([
    attempt("taxi", 1, "hello", "good good"), attempt("taxi", 0, "hello", "bad"),
    attempt("hotel", 1, "a good room"), attempt("hotel", 0, "no room"),
    attempt("long", 1, *["good"] * 200),
    attempt("odd", 0, "<script>window.ran = 1</script><img src=x onerror='window.ran = 1'> $1 or $2",
            "שלום עולם", "x" * 20000),
])
rl.explore(rl.score(good_words, corpus), model=good_words)
"""


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("lab")


@pytest.fixture(scope="module")
def page(folder):
    with notebook_page(folder, CELL) as page:
        page.wait_for_selector(".rl-explorer .rl-reward")
        yield page


def choose(page, name):
    page.locator(".rl-dialogues option", has_text=name).click()
    expect(page.locator(".rl-view")).to_contain_text(re.compile(f"^\\s*{name}"))


def test_choose_and_slide(page):
    choose(page, "hotel")
    expect(page.locator(".rl-response")).to_have_text(["a good room", "no room"])
    choose(page, "taxi")
    expect(page.locator(".rl-reward")).to_have_text(["0.00", "0.00", "+2.00", "0.00"])
    for gamma, first in (("0.5", "+1.00"), ("0", "0.00")):
        page.locator(".rl-gamma .widget-readout").fill(gamma)
        page.keyboard.press("Enter")
        expect(page.locator(".rl-reward").first).to_have_text(first)


def test_search_and_filter(page):
    page.fill(".rl-search input", "room")
    expect(page.locator(".rl-count")).to_have_text("1 of 4 dialogues")
    page.select_option(".rl-outcome select", label="all fail")
    expect(page.locator(".rl-view")).to_contain_text("No dialogue matches")
    page.fill(".rl-search input", "")
    expect(page.locator(".rl-dialogues option")).to_have_text([re.compile("odd")])
    page.select_option(".rl-outcome select", label="any")
    expect(page.locator(".rl-count")).to_have_text("4 of 4 dialogues")


def test_edit_rescore_and_save(page, folder):
    choose(page, "taxi")
    expect(page.locator(".rl-edit textarea")).to_have_value("bad")
    page.fill(".rl-edit textarea", "good good good")
    page.get_by_role("button", name="Rescore").click()
    expect(page.locator(".rl-totals")).to_contain_text("fail edited: +3.00")
    page.get_by_role("button", name="Which words count?").click()
    expect(page.locator(".rl-words small")).to_have_text(["+1.00"] * 3)
    page.get_by_role("button", name="List as HTML").click()
    expect(page.locator(".rl-status")).to_contain_text("Saved")
    assert "a good room" in (folder / "rewards.html").read_text(encoding="utf-8")


def test_odd_text_and_long_rollouts_display_properly(page):
    choose(page, "long")
    expect(page.locator(".rl-response")).to_have_count(200)
    assert page.locator(".rl-view").bounding_box()["height"] < 1100
    choose(page, "odd")
    script, hebrew, long = page.locator(".rl-response").all()
    expect(script).to_have_text(re.compile(r"^<script>.*\$1 or \$2$"))
    assert page.evaluate("window.ran") is None
    expect(hebrew).to_have_css("direction", "rtl")
    assert long.bounding_box()["height"] < 300
    assert long.bounding_box()["width"] < 1400
