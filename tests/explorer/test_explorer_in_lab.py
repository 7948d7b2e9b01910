import re

import pytest
from playwright.sync_api import expect

from tests.explorer.lab import CHROMIUM, notebook_page

pytestmark = [pytest.mark.slow, pytest.mark.skipif(not CHROMIUM, reason="Chromium is not installed")]
expect.set_options(timeout=30_000)

CELL = """
from dataclasses import replace
import rewardlab as rl

def attempt(dialogue, passed, *responses):
    turns = tuple(rl.Turn(user="and?", response=text) for text in responses)
    name = "pass" if passed else "fail"
    return rl.Rollout(dialogue_id=dialogue, rollout_id=name, turns=turns, metrics={"passed": passed})

def good_words(rollout):
    return [turn.response.split().count("good") for turn in rollout.turns]

def agent_run(passed):
    # 60 steps with results of 20 kB. The failure takes an extra step, and makes a wrong call at step 41.
    steps = [("read_file", f"part{i}.py") for i in range(60)]
    if not passed:
        steps = [*steps[:5], ("list_files", "."), *steps[5:40], ("delete", "all"), *steps[41:]]
    calls = [rl.Call(t, {"path": p}, f"{p} holds this line\\n" * 900, t == "delete") for t, p in steps]
    turns = tuple(rl.Turn(response="good" * (not call.failed), calls=(call,)) for call in calls)
    return replace(attempt("agent", passed), turns=turns)

corpus = rl.Corpus.from_rollouts([
    agent_run(1), agent_run(0),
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
def lab(folder):
    with notebook_page(folder, CELL) as page:
        page.wait_for_selector(".rl-explorer .rl-reward")
        yield page


@pytest.fixture
def page(lab):
    return lab.locator(".rl-explorer")


def choose(page, name):
    page.locator(".rl-dialogues option", has_text=name).click()
    expect(page.locator(".rl-title b")).to_have_text(name)


def test_choose_and_slide(page):
    choose(page, "hotel")
    expect(page.locator(".rl-response")).to_have_text(["a good room", "no room"])
    choose(page, "taxi")
    expect(page.locator(".rl-reward")).to_have_text(["0.00", "0.00", "+2.00", "0.00"])
    for gamma, first in (("0.5", "+1.00"), ("0", "0.00")):
        page.locator(".rl-gamma .widget-readout").fill(gamma)
        page.page.keyboard.press("Enter")
        expect(page.locator(".rl-reward").first).to_have_text(first)


def test_search_and_filter(page):
    page.locator(".rl-search input").fill("room")
    expect(page.locator(".rl-count")).to_have_text("1 of 5 tasks")
    page.locator(".rl-outcome select").select_option(label="all fail")
    expect(page.locator(".rl-view")).to_contain_text("No task matches")
    page.locator(".rl-search input").fill("")
    expect(page.locator(".rl-dialogues option")).to_have_text([re.compile("odd")])
    page.locator(".rl-outcome select").select_option(label="any")
    expect(page.locator(".rl-count")).to_have_text("5 of 5 tasks")


def test_edit_rescore_and_save(page, folder):
    choose(page, "taxi")
    expect(page.locator(".rl-edit textarea")).to_have_value("bad")
    page.locator(".rl-edit textarea").fill("good good good")
    page.get_by_role("button", name="Rescore").click()
    expect(page.locator(".rl-view th").last).to_contain_text(re.compile(r"edited.*\+3.00"))
    page.get_by_role("button", name="Why this reward?").click()
    expect(page.locator(".rl-word small")).to_have_text(["+1.00"] * 3)
    page.get_by_role("button", name="List as HTML").click()
    expect(page.locator(".rl-status")).to_contain_text("Saved")
    assert "a good room" in (folder / "rewards.html").read_text(encoding="utf-8")


def test_odd_text_and_long_rollouts_display_properly(page):
    choose(page, "long")
    expect(page.locator(".rl-response")).to_have_count(200)
    assert page.locator(".rl-view").bounding_box()["height"] < 1100
    choose(page, "odd")
    script, hebrew, long = page.locator(".rl-response").all()
    expect(script).to_have_text(re.compile(r"<script>.*\$1 or \$2"))
    assert page.page.evaluate("window.ran") is None
    expect(hebrew.locator(".rl-text")).to_have_css("direction", "rtl")
    assert long.bounding_box()["height"] < 300
    assert long.bounding_box()["width"] < 1400


def test_a_long_run_opens_at_the_marked_step_and_keeps_its_place(page, folder):
    choose(page, "agent")
    marked = page.locator(".rl-blamed")
    expect(marked).to_be_in_viewport()
    expect(marked).to_contain_text(re.compile("turn 41.*delete.*FAILED", re.DOTALL))
    assert marked.bounding_box()["height"] < 300  # its result is folded
    expect(
        page.locator("tr", has=page.page.locator("[data-step='0-20']")).locator("[data-step='1-21']")
    ).to_have_count(1)

    page.locator("[data-jump='1-10']").click()
    step = page.locator("[data-step='1-10']")
    expect(step).to_be_in_viewport()
    place = step.bounding_box()["y"]
    step.get_by_role("button", name="bad").click()
    expect(step.get_by_role("button", name="bad")).to_have_attribute("aria-pressed", "true")
    assert step.bounding_box()["y"] == pytest.approx(place, abs=2)
    assert '"turn": 10, "label": -1' in (folder / "labels.jsonl").read_text(encoding="utf-8")


@pytest.mark.parametrize("width", [800, 1024])
def test_both_rollouts_can_be_read_in_a_narrow_window(page, width):
    page.page.set_viewport_size({"width": width, "height": 1100})
    choose(page, "agent")
    page.page.wait_for_timeout(500)
    left, right = (heading.bounding_box() for heading in page.locator(".rl-view th").all())
    assert min(left["width"], right["width"]) > 250
    assert right["x"] + right["width"] <= width


def test_the_keyboard_moves_through_the_list(page):
    options = page.locator(".rl-dialogues option")
    options.first.click()
    page.page.keyboard.press("ArrowDown")
    expect(page.locator(".rl-title b")).to_have_text(re.match(r"\w+", options.nth(1).inner_text())[0])


def test_the_report_works_offline(page, folder):
    page.locator(".rl-file input").fill("report")
    page.get_by_role("button", name="List as HTML").click()
    expect(page.locator(".rl-status")).to_contain_text("report.html")
    report = page.page.context.browser.new_page(offline=True)
    report.goto((folder / "report.html").as_uri())
    report.fill("#search", "delete")
    expect(report.locator("#count")).to_have_text("1 of 5 tasks")
    expect(report.locator(".rl-blamed")).to_contain_text("turn 41")
    report.close()
