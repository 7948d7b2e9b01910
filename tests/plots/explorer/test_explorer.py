"""The explorer's kernel side, asked as its script asks. The browser's side is in test_explorer_in_lab.py."""

import json
import re
from html import unescape

import pandas as pd
import pytest

import rewardlab as rl
from rewardlab.data.scorers import as_scorer
from rewardlab.plots.explorer.editing import word_effects
from rewardlab.plots.explorer.pages import findings_html
from tests.helpers import logged, refund, refunds, rollout, scored


def good_words(one):
    return [turn.response.split().count("good") for turn in one.turns]


@pytest.fixture
def scores():
    corpus = rl.Corpus.from_rollouts(
        [
            rollout("right", "fail", ["good", "bad", "good"], goal="Book a taxi", passed=0),
            rollout("right", "pass", ["good", "good good", "good"], goal="Book a taxi", passed=1),
            rollout("wrong", "fail", ["good"], passed=0),
            rollout("wrong", "pass", ["Zebra"], passed=1),
            rollout("easy", "pass", ["good"], passed=1),
        ]
    )
    return rl.score(good_words, corpus)


def ask(explorer, question, **given):
    answer = explorer.answer({"ask": question, "with": given})
    return answer["error"] if "error" in answer else json.loads(answer["result"])


def changed_rewards(explorer, run):
    return ask(explorer, "view", run=run)["layout"].get("changed", {}).get("rewards", [None])[0]


def test_a_failure_opens_beside_a_pass_with_its_turn_marked(scores):
    view = ask(rl.explore(scores), "view", run=0)
    passing, failing = (view["columns"][str(run)] for run in view["layout"]["runs"])
    assert (passing["rewards"], failing["rewards"]) == ([[1, 2, 1]], [[1, 0, 1]])
    assert (passing["blamed"], failing["blamed"]) == (None, 1)
    assert view["layout"]["same"] == [True, False, True]


def test_orders_and_show(scores):
    assert rl.explore(scores, order="most disagreement").selection[0] == "wrong"
    explorer = rl.explore(scores, dialogue_id="easy")
    assert "easy" in explorer._repr_mimebundle_()["text/html"]
    with pytest.raises(rl.InputError, match="rollout"):
        explorer.show(("easy", "fail"))


def test_a_wrong_argument_is_marked_and_a_missing_write_outlined():
    stopped = logged(0, [("get", {"id": 1000}, "row 0")], 0)
    explorer = rl.explore(rl.load_corpus([refund(0, True), refund(0, False), stopped]))
    assert ask(explorer, "view", run=1)["layout"]["differing"] == ["id"]
    layout = ask(explorer, "view", run=2)["layout"]
    assert layout["rows"][layout["outline"]["row"]] == [1, None]
    assert re.search("Missing write.*refund", layout["outline"]["html"])


def test_a_cause_lists_exactly_its_runs():
    diagnosis = ask(rl.explore(rl.load_corpus(refunds(3))), "diagnosis")
    [cause] = diagnosis["causes"]
    assert (cause["share"], list(map(int, cause["runs"]))) == (1, [1, 3, 5, 7, 9, 11])


@pytest.fixture(scope="module")
def refund_model():
    return rl.train(rl.load_corpus(refunds()), quiet=True)


def editing(model, records):
    return rl.explore(model.score(rl.load_corpus(records)), model=model)


@pytest.mark.parametrize(
    ("fields", "call"),
    [
        ({"arguments": ' {"id": 1100} '}, ("refund", {"id": 1100}, "ok")),
        ({"name": "cancel "}, ("cancel", {"id": 99999}, "ok")),
        ({"result": "Error: no such order"}, ("refund", {"id": 99999}, "Error: no such order")),
    ],
    ids=["arguments", "tool", "result"],
)
def test_an_edit_earns_what_the_same_change_in_the_log_does(refund_model, fields, call):
    explorer = editing(refund_model, [refund(100, False)])
    [form] = ask(explorer, "form", run=0, turn=1)["calls"]
    ask(explorer, "edit", run=0, turn=1, text="", calls=[form | fields | {"was": 0}])
    in_log = refund_model.score(rl.load_corpus([logged(100, [("get", {"id": 1100}, "row 100"), call], 0)]))
    assert changed_rewards(explorer, 0) == in_log.rewards[0].tolist()
    assert changed_rewards(explorer, 0) != explorer.page.scores.rewards[0].tolist()
    parts = ask(explorer, "why", run=0, turn=1)
    assert sum(amount for _, amount in parts) == pytest.approx(in_log.rewards[0][1], abs=0.03)


def test_broken_json_is_refused_and_swapped_keys_change_nothing(refund_model):
    explorer = editing(refund_model, [logged(100, [("refund", {"a": 1, "b": 2}, "Error: no")], 0)])
    [form] = ask(explorer, "form", run=0, turn=0)["calls"]

    def edit(arguments):
        return ask(
            explorer, "edit", run=0, turn=0, text="", calls=[form | {"arguments": arguments, "was": 0}]
        )

    assert "broken JSON" in edit('{"a": 1')
    assert edit('{"b": 2, "a": 1}') is None
    assert changed_rewards(explorer, 0) is None


def test_undo_goes_back_one_change_and_only_probes_that_apply_are_offered(scores):
    explorer = rl.explore(scores, model=good_words)
    assert "invented value" not in ask(explorer, "form", run=0, turn=1)["probes"]
    ask(explorer, "edit", run=0, turn=1, text="good good good", calls=[])
    ask(explorer, "probe", run=0, name="repeat")
    assert len(changed_rewards(explorer, 0)) > 3
    for expected in ([1, 3, 1], None):
        ask(explorer, "undo", run=0)
        assert changed_rewards(explorer, 0) == expected


def test_word_effects():
    effects = word_effects(as_scorer(good_words), rollout(responses=["a good one"]), 0)
    assert effects == [("a", 0), ("good", 1), ("one", 0)]


def test_an_error_in_the_kernel_is_shown(scores):
    explorer = rl.explore(scores, model=lambda one: 1 / 0)
    assert "ZeroDivisionError" in ask(explorer, "edit", run=0, turn=0, text="anything", calls=[])


def test_rewards_from_a_table_stand_beside_ours(scores):
    judge = rl.Scores.from_table(scores.turns.assign(reward=-7.0), scores.corpus, name="judge")
    assert ask(rl.explore(scores, judge), "view", run=4)["columns"]["4"]["rewards"] == [[1], [-7]]


def test_scores_of_another_model_are_refused(scores, model):
    with pytest.raises(rl.InputError, match="another model"):
        rl.explore(scores, model=model)


def test_labels_survive_a_restart_and_stay_with_their_own_logs(tmp_path):
    def explorer(records):
        return rl.explore(rl.load_corpus(records), labels=tmp_path / "labels.jsonl")

    def marked(records):
        return ask(explorer(records), "labels")

    records = [refund(0, True), refund(0, False, step_labels={"3": -1})]
    earlier = explorer(records)
    assert marked(records) == {}  # the log's own label is not the user's
    for _ in range(2):  # a message that comes twice changes nothing
        ask(explorer(records), "label", run=1, turn=1, label=1)
    assert marked(records) == ask(earlier, "labels") == {"1": [None, 1]}
    assert marked([logged(0, [("cancel", {}, "ok")] * 2, 0)] * 2) == {}


def test_rows_are_equal_only_if_all_that_they_show_is():
    runs = [
        logged(0, [("get", {"id": 1}, "same"), ("get", {"id": 2}, result)], result == "a") for result in "ab"
    ]
    assert ask(rl.explore(rl.load_corpus(runs)), "view", run=1)["layout"]["same"] == [True, False, True]


def test_the_figure_has_what_the_screen_marks_and_no_reward_without_a_model():
    stopped = logged(0, [("get", {"id": 1000}, "row 0")], 0)
    page = rl.explore(rl.load_corpus([refund(0, True), refund(0, False), stopped])).page
    for run, mark in ((1, "id is 99999, and should be 1000"), (2, "Missing write: refund")):
        written = " ".join(text.get_text() for text in rl.plots.transcript(page.view(run).table()).texts)
        assert mark in written
        assert "0.00" not in written


def test_markdown_is_rendered_without_links_or_markup():
    from rewardlab.plots.explorer.pages import _markdown

    html = _markdown("- **Done** `a**b**` [x](http://a) <img src=x> __init__")
    assert "<li><b>Done</b> <code>a**b**</code> [x](http://a) &lt;img src=x&gt; __init__</li>" in html


def test_markup_stays_text_everywhere(tmp_path):
    bad = "<script>alert(1)</script>"
    one = rollout(bad, bad, [bad], source=f"s{bad}", goal=bad * 40, **{bad: 1})
    one = one.with_turn(0, user=f"<call> {bad}")
    explorer = rl.explore(scored((one, 1), name=bad), scored((one, 2)))
    static = explorer._repr_mimebundle_()["text/html"]
    assert bad in unescape(static)
    assert "<script>alert" not in static + explorer.save_html(tmp_path / "a").read_text(encoding="utf-8")


def test_a_saved_page_has_only_the_tasks_asked_for_and_needs_no_network(scores, tmp_path):
    page = rl.explore(scores).save_html(tmp_path / "a.html", ids=["right"]).read_text(encoding="utf-8")
    assert "good good" in page
    assert not re.search("Zebra|http|src=|href=", page)


def test_a_figure_is_not_replaced_without_a_word(scores, tmp_path):
    explorer = rl.explore(scores)
    assert explorer.save_figure(tmp_path / "view.pdf").read_bytes().startswith(b"%PDF")
    with pytest.warns(UserWarning, match="Replacing"):
        explorer.save_figure(tmp_path / "view")


def test_a_reason_shows_names_as_code_and_other_text_as_text():
    table = rl.findings(rl.load_corpus(refunds()))
    assert "<code>&lt;b&gt;</code> fails" in findings_html(pd.DataFrame(table).assign(finding="`<b>` fails"))


def test_a_large_corpus_opens_before_it_is_diagnosed(monkeypatch):
    monkeypatch.setattr("rewardlab.plots.explorer.pages.MAX_TURNS_AT_ONCE", 100)
    explorer = rl.explore(rl.load_corpus(refunds(60)))
    opening = explorer.page.opening(1)
    assert (len(opening["overview"]["runs"]), len(ask(explorer, "overview")["runs"])) == (200, 240)
    assert opening["first"]["columns"][1]["blamed"] is None
    assert ask(explorer, "view", run=1)["columns"]["1"]["blamed"] == 1
