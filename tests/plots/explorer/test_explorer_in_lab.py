"""The explorer in a real JupyterLab, and its saved page, in a real browser."""

import json
import re

import pytest
from playwright.sync_api import expect

import rewardlab as rl
from rewardlab.display import number
from tests.helpers import logged, refund, refunds, write_lines
from tests.plots.explorer.lab import CHROMIUM, command, notebook_page

pytestmark = [pytest.mark.slow, pytest.mark.skipif(not CHROMIUM, reason="Chromium is not installed")]
expect.set_options(timeout=30_000)

EXPLORING = """
import rewardlab as rl
model = rl.RewardModel.load("model")
rl.explore(model.score(rl.load_corpus("logs.jsonl")), model=model)
"""
WAITING = """
import os, time
while os.path.exists("busy"):
    time.sleep(0.05)
"""
ODD = "<script>window.ran = 1</script><img src=x onerror='window.ran = 1'> $1 or $2"


def long_run(passed):
    """60 steps with results of 20 kB. The failure takes an extra step, and deletes something at step 41."""
    steps = [("read_file", {"path": f"part{i}"}, f"part{i + 1} comes next\n" * 900) for i in range(60)]
    if not passed:
        steps = [
            *steps[:5],
            ("list_files", {}, "many"),
            *steps[5:40],
            ("delete", {"all": 1}, "ok"),
            *steps[40:],
        ]
    return logged(0, steps, passed, task_id="long", request="Read part0 and all after it")


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("lab")
    odd = logged(0, [], 0, task_id="odd", request="שלום עולם", reply=ODD)
    logs = [*refunds(12, start=100), long_run(1), long_run(0), odd]
    logs[29]["step_labels"] = [0, -1, 0]  # the first failure of t107
    write_lines(folder / "logs.jsonl", logs)
    rl.train(rl.load_corpus(refunds()), quiet=True).save(folder / "model")
    return folder


@pytest.fixture(scope="module")
def lab(folder):
    with notebook_page(folder, EXPLORING, WAITING) as page:
        page.wait_for_selector(".rl-explorer .rl-bar")
        yield page


@pytest.fixture
def page(lab):
    lab.set_viewport_size({"width": 1400, "height": 1100})
    page = lab.locator(".rl-explorer")
    page.locator(".rl-search").fill("")
    expect(page.locator(".rl-count")).to_have_text("51 of 51 runs")
    return page


def failure_of(page, task):
    return page.locator(".rl-item", has_text=f"✗{task}").first


def choose(page, task):
    failure_of(page, task).click()
    expect(page.locator(".rl-task")).to_have_text(f"Task {task}")


def step(page, turn):
    return page.locator(f"td:last-child[data-turn='{turn}']")


def test_a_cause_filters_and_the_wrong_argument_is_marked(page):
    bar = page.locator(".rl-causes .rl-bar").first
    expect(bar).to_have_text("Wrong id in refund92%")
    bar.click()
    expect(page.locator(".rl-count")).to_have_text("24 of 51 runs")
    expect(page.locator(".rl-blamed .rl-differs")).to_have_text("id: 99999")
    bar.click()


def test_typing_key_by_key_lists_what_the_whole_search_finds(page):
    page.locator(".rl-search").press_sequentially("refund order 1103")
    expect(page.locator(".rl-count")).to_have_text("4 of 51 runs")


def test_a_search_finds_a_phrase_and_scrolls_to_it(page):
    page.locator(".rl-search").fill('"part55 comes"')
    expect(page.locator(".rl-count")).to_have_text("2 of 51 runs")
    expect(page.locator("td:last-child mark").first).to_be_in_viewport()
    page.locator(".rl-search").fill('"comes part55"')
    expect(page.locator(".rl-scroll")).to_contain_text("No run matches")


def test_an_edit_earns_what_the_same_change_in_the_log_does(page, folder):
    choose(page, "t101")
    step(page, 1).get_by_role("button", name="edit").click()
    page.locator("[name=arguments]").fill('{"id": 1101}')
    page.page.keyboard.press("Enter")
    [rewards] = rl.RewardModel.load(folder / "model").score(rl.load_corpus([refund(101, True)])).rewards
    expect(page.locator(".rl-scroll th").last).to_contain_text(
        re.compile(f"edited.*{re.escape(number(rewards.sum()))}")
    )
    expect(page.locator("td:last-child .rl-reward")).to_have_text(list(map(number, rewards)))
    page.get_by_role("button", name="Undo").click()
    expect(page.locator(".rl-scroll th").last).to_contain_text("failed")


def test_a_label_goes_to_the_run_on_screen_while_the_kernel_is_busy(page, folder):
    choose(page, "t102")
    (folder / "busy").touch()
    page.page.locator(".jp-Cell .cm-content").nth(1).click()
    command(page.page, "notebook:run-cell")
    page.page.wait_for_function(
        "jupyterapp.shell.currentWidget.sessionContext.session.kernel.status === 'busy'"
    )
    failure_of(page, "t103").click()
    step(page, 1).get_by_role("button", name="bad").click()
    expect(page.locator(".rl-task")).to_have_text("Task t102")
    expect(step(page, 1).get_by_role("button", name="bad")).to_have_attribute("aria-pressed", "true")
    (folder / "busy").unlink()
    expect(page.locator(".rl-status")).to_contain_text("holds 1 labels")
    expect(failure_of(page, "t102").locator(".rl-labelled")).to_be_attached()
    [label] = map(json.loads, (folder / "labels.jsonl").read_text(encoding="utf-8").splitlines())
    assert (label["dialogue_id"], label["rollout_id"], label["turn"], label["label"]) == ("t102", "1", 1, -1)


def test_odd_text_stays_text(page):
    choose(page, "odd")
    expect(page.locator(".rl-response")).to_have_text(ODD)
    expect(page.locator(".rl-heard .rl-text")).to_have_css("direction", "rtl")
    assert page.page.evaluate("window.ran") is None


def test_a_long_run_opens_at_the_marked_step_with_equal_steps_folded(page):
    choose(page, "long")
    marked = page.locator(".rl-blamed")
    expect(marked).to_be_in_viewport()
    expect(marked).to_contain_text(re.compile("turn 41.*delete", re.DOTALL))
    expect(step(page, 21)).to_be_hidden()
    page.locator(".rl-scroll th").last.locator("[data-turn='21']").click()
    expect(step(page, 21)).to_be_in_viewport()
    expect(step(page, 21).locator("xpath=preceding-sibling::td")).to_have_attribute("data-turn", "20")
    assert step(page, 21).bounding_box()["height"] < 300  # its result is folded


def test_an_edited_step_stays_in_view_while_a_search_finds_another(page):
    page.locator(".rl-search").fill('"part55 comes"')
    expect(page.locator(".rl-count")).to_have_text("2 of 51 runs")
    choose(page, "long")
    step(page, 41).get_by_role("button", name="edit").click()
    page.locator("[name=arguments]").fill('{"all": 0}')
    page.page.keyboard.press("Enter")
    expect(page.locator(".rl-scroll th").last).to_contain_text("edited")
    expect(step(page, 41)).to_be_in_viewport()
    expect(page.locator("td:last-child mark").first).not_to_be_in_viewport()
    page.get_by_role("button", name="Undo").click()
    expect(page.locator(".rl-scroll th").last).to_contain_text("failed")


def test_the_keyboard_moves_through_the_list(page):
    items = page.locator(".rl-item")
    items.nth(1).click()
    page.page.keyboard.press("ArrowDown")
    expect(items.nth(2)).to_have_attribute("aria-selected", "true")
    expect(page.locator(".rl-task")).to_have_text(f"Task {items.nth(2).locator('b').inner_text()}")


@pytest.mark.parametrize("size", [(1280, 680), (700, 900)], ids=str)
def test_the_saved_page_says_what_the_screen_said(page, size):
    choose(page, "t104")
    page.locator(".rl-gamma").fill("0.5")
    page.locator(".rl-gamma").blur()
    page.get_by_role("button", name="Save page").click()
    expect(page.locator(".rl-status")).to_contain_text("Saved")
    report = page.page.context.browser.new_page(offline=True, viewport={"width": size[0], "height": size[1]})
    report.goto("file://" + page.locator(".rl-status").inner_text().removeprefix("Saved "))
    for part in (
        ".rl-headline",
        ".rl-verdict",
        ".rl-bar",
        ".rl-task",
        ".rl-reward",
        ".rl-reason",
        ".rl-total",
    ):
        assert page.locator(part).count()
        expect(report.locator(part)).to_have_text(page.locator(part).all_text_contents())
    report.evaluate("scrollTo(0, document.body.scrollHeight)")  # a narrow page is taller than its window
    expect(report.locator(".rl-blamed .rl-differs")).to_be_in_viewport()
    left, right = (heading.bounding_box() for heading in report.locator(".rl-scroll th").all())
    assert min(left["width"], right["width"]) > 220
    assert right["x"] + right["width"] <= size[0]
    report.close()
    page.locator(".rl-gamma").fill("0")
    page.locator(".rl-gamma").blur()


def test_the_reasons_add_up_to_the_reward(page):
    choose(page, "t105")
    step(page, 1).get_by_role("button", name="why?").click()
    expect(page.locator(".rl-parts > b")).to_have_text(
        f"= {step(page, 1).locator('.rl-reward').inner_text()}"
    )


def test_taking_a_label_back_leaves_the_logs_own_to_the_log(page, folder):
    choose(page, "t107")
    good, bad = (step(page, 1).get_by_role("button", name=name) for name in ("good", "bad"))
    for count in (2, 1):
        good.click()
        expect(page.locator(".rl-status")).to_contain_text(f"holds {count} labels")
    expect(bad).to_have_attribute("aria-pressed", "false")
    corpus = rl.load_corpus(folder / "logs.jsonl", labels=folder / "labels.jsonl")
    assert corpus["t107"].rollouts[1].turns[1].label == -1


def reload(page):
    command(page.page, "docmanager:save")
    page.page.wait_for_timeout(1000)
    page.page.reload()
    expect(page.locator(".rl-task")).to_be_visible(timeout=90_000)


def test_an_edit_of_the_opening_run_shows_after_a_reload(page):
    page.locator(".rl-item").first.click()
    expect(page.locator(".rl-task")).to_have_text(f"Task {page.locator('.rl-item b').first.inner_text()}")
    step(page, 1).get_by_role("button", name="edit").click()
    page.locator("[name=arguments]").fill('{"id": 4242}')
    page.page.keyboard.press("Enter")
    expect(page.locator(".rl-scroll th").last).to_contain_text("edited")
    reload(page)
    expect(step(page, 1)).to_contain_text("4242")
    page.get_by_role("button", name="Undo").click()
    expect(page.locator(".rl-scroll th").last).to_contain_text("failed")


def test_a_label_is_still_there_after_a_reload(page):
    choose(page, "t106")
    step(page, 0).get_by_role("button", name="good").click()
    expect(page.locator(".rl-status")).to_contain_text("holds")
    reload(page)
    expect(page.locator(".rl-task")).to_have_text("Task t106")
    expect(step(page, 0).get_by_role("button", name="good")).to_have_attribute("aria-pressed", "true")


def test_a_compressed_page_opens_and_is_searched(lab, tmp_path, monkeypatch):
    monkeypatch.setattr("rewardlab.plots.explorer.pages._PACKED_FROM", 0)
    path = rl.explore(rl.load_corpus(refunds(3))).save_html(tmp_path / "a.html")
    assert "99999" not in path.read_text(encoding="utf-8")
    report = lab.context.browser.new_page(offline=True)
    report.goto(path.as_uri())
    report.locator(".rl-search").fill("1002 99999")
    expect(report.locator(".rl-count")).to_have_text("2 of 12 runs")
    report.close()


def test_a_label_that_a_restart_kept_from_being_saved_is_not_shown_as_saved(page, folder):
    """Last, since it ends the kernel. One label waits for a busy kernel, and one comes after the restart."""
    choose(page, "t108")
    (folder / "busy").touch()
    page.page.locator(".jp-Cell .cm-content").nth(1).click()
    command(page.page, "notebook:run-cell")
    page.page.wait_for_function(
        "jupyterapp.shell.currentWidget.sessionContext.session.kernel.status === 'busy'"
    )
    good = step(page, 0).get_by_role("button", name="good")
    good.click()
    expect(good).to_have_attribute("aria-pressed", "true")
    page.page.evaluate("jupyterapp.shell.currentWidget.sessionContext.restartKernel()")
    for _ in range(2):
        expect(page.locator(".rl-status")).to_contain_text("This label was not saved")
        expect(good).to_have_attribute("aria-pressed", "false")
        good.click()
    assert "t108" not in (folder / "labels.jsonl").read_text(encoding="utf-8")
