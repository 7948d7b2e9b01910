"""What is saved holds what was shown."""

import rewardlab as rl
from rewardlab.plots.transcripts import transcript, transcript_pages
from rewardlab.plots.view import dialogue
from tests.helpers import logged

PROMPT = "Follow the airline's policy."


def texts(*pages):
    return "\n".join(text.get_text() for ax in pages for text in ax.texts)


def scored(records):
    return rl.score(lambda rollout: 0, rl.load_corpus(records))


def long_runs():
    looks = [("get", {"row": number}, "a row") for number in range(40)]
    return [
        logged(task, [*looks, ("refund", {"amount": amount}, "ok"), *looks[:20]], amount == 25, system=PROMPT)
        for task in range(4)
        for amount in (25, 52)
    ]


def test_a_long_transcript_is_one_page_around_the_step_in_question():
    drawn = texts(transcript(scored(long_runs()), "t0"))
    assert "amount is 52, and should be 25" in drawn
    assert "Earlier and later turns are left out." in drawn
    assert PROMPT not in drawn


def test_the_pages_of_a_coding_run_hold_both_patches():
    records = [logged(0, [("edit", {}, "ok")], ok, patch=f"+return {ok}") for ok in (True, False)]
    drawn = texts(*transcript_pages(dialogue(scored(records), "t0")))
    assert "+return True" in drawn
    assert "+return False" in drawn


def test_a_search_sees_the_text_as_drawn_without_the_shared_prompt():
    found = rl.explore(rl.load_corpus(long_runs())).page.texts([1])
    assert "amount:52" in found["own"][1]
    assert found["goals"] == [""]


def test_versus_shows_its_causes_as_a_table_and_says_that_cost_is_not_known():
    records = [one | {"model": "old" if one["success"] else "new"} for one in long_runs()]
    page = rl.versus(rl.load_corpus(records), "old", "new")._repr_html_()
    assert "Cause of failure" in page
    assert "the logs do not state it" in page
