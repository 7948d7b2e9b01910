from collections import Counter
from dataclasses import replace

import pytest

import rewardlab as rl
from rewardlab.reward.neural.encoders import make_encoder
from rewardlab.reward.neural.inputs import Style, TurnText, turn_texts
from rewardlab.reward.neural.tokens import Layout, Reader
from tests.helpers import rollout

STYLES = ("ledger", "memory", "published")
HOTEL = rl.Rollout(
    dialogue_id="d",
    rollout_id="a",
    goal={"hotel": {"info": {"area": "north", "stars": "4"}, "reqt": ["phone"]}},
    turns=(
        rl.Turn(response="try [hotel_name] .", state={"hotel": {"area": "south"}}),
        rl.Turn(response="call [value_phone] .", state={"hotel": {"area": "north", "stars": "4"}}),
        rl.Turn(response="it is [phone] , in the north .", state={"hotel": {"area": "north", "stars": "4"}}),
    ),
)


def texts(one, style):
    return list(turn_texts(one, Style(style)))


def reader(style, max_tokens, *vocabulary):
    encoder = make_encoder("scratch", vocabulary, None)
    return Reader(encoder.tokenizer, Style(style), Layout(max_tokens, encoder.start, encoder.separator))


def test_the_ledger_of_a_rollout_worked_by_hand():
    # Stored models depend on this exact text. To change it, raise INPUT_VERSION.
    agrees, offered = "hotel [agrees] area [agrees] stars", "[offered] [had_differs] area [had_lacks] stars"
    assert [(text.state, text.action) for text in texts(HOTEL, "ledger")] == [
        ("hotel [differs] area [lacks] stars [open] phone [adds] name", "try [name] ."),
        (f"{agrees} [open] phone {offered} [answers] phone", "call [phone] ."),
        (f"{agrees} {offered} [repeats] phone", "it is [phone] , in the north ."),
    ]


def test_a_ledger_knows_silence_and_other_goals_values():
    other = replace(HOTEL, dialogue_id="e", goal={"hotel": {"info": {"area": "east", "stars": "2"}}})
    style = Style.of(rl.Corpus.from_rollouts([HOTEL, other]), "ledger", "response")
    wrong, silent = (
        next(turn_texts(HOTEL.with_turn(0, response=text), style)) for text in ("2 are in the east", "")
    )
    assert wrong.state == f"{silent.state} [contradicts] area"
    assert wrong.silence == silent.state


def test_a_slot_given_again_is_an_update_only_if_the_state_has_changed():
    goal = {"hotel": {"info": {}, "book": {"stay": "2", "invalid": True}}}
    turns = tuple(rl.Turn(response="[ref]", state={"hotel": {"stay": stay}}) for stay in "322")
    assert [text.state for text in texts(replace(HOTEL, goal=goal, turns=turns), "ledger")] == [
        "hotel [differs] book [open] reference [answers] reference",
        "hotel [agrees] book [updates] reference",
        "hotel [agrees] book [repeats] reference",
    ]


def test_the_published_input_has_slot_names_and_no_memory():
    second, third = texts(HOTEL, "published")[1:]
    assert second.state == third.state == "[hotel] area stars"
    assert second.goal == "[hotel] info area north stars 4 reqt phone"


def test_memory_tells_the_first_mention_from_the_second():
    second, third = texts(HOTEL, "memory")[1:]
    assert "[open] phone" in second.state
    assert "[open] phone" not in third.state


@pytest.mark.parametrize("style", STYLES)
def test_a_turn_does_not_see_later_turns(demo, style):
    for one in demo.rollouts[:12]:
        assert texts(one.until(1), style) == texts(one, style)[:2]


@pytest.mark.parametrize("style", STYLES)
def test_metrics_annotations_and_names_never_reach_the_input(demo, style):
    one = demo.rollouts[1]
    turns = tuple(replace(turn, kind="secret", label=7.0, pivotal=not turn.pivotal) for turn in one.turns)
    other = replace(
        one,
        turns=turns,
        metrics={"success": 9},
        source="x",
        dialogue_id="y",
        rollout_id="z",
        is_reference=True,
    )
    assert texts(other, style) == texts(one, style)


def test_context_is_cut_before_the_reply_and_cuts_are_counted():
    shared, cuts = "context " * 500, Counter()
    pair = [
        replace(rollout(name=reply, goal=shared), turns=(rl.Turn(user=shared, response=f"{reply} " * 20),))
        for reply in ("yes", "no")
    ]
    small = reader("ledger", 32, "context yes no")
    (first,), (second,) = small.read(pair, cuts)
    assert len(first.main) == len(second.main) == 32
    assert first.main.count(small.tokenizer.token_to_id("yes")) == 20
    assert cuts == {"observation": 2, "goal": 2}


def test_each_published_part_keeps_its_last_fifty_tokens_with_the_marker():
    words = [f"w{i}" for i in range(80)]
    published = reader("published", 150, *words)
    (turn,) = published.read_texts([[TurnText("w0", "", " ".join(words), "w1")]])[0]
    tokens = [published.tokenizer.id_to_token(i) for i in turn.main]
    assert tokens == ["w0", "</s>", *words[-49:], "</s>", "w1", "</s>"]


def test_a_system_prompt_that_all_share_is_left_out():
    prompt = "Follow this long policy. " * 200
    corpus = rl.Corpus.from_rollouts(
        rollout(f"d{d}", name, [name], goal=f"{prompt}task{d}", success=passed)
        for d in range(4)
        for name, passed in (("good", 1), ("bad", 0))
    )
    model = rl.train(corpus, encoder="scratch", max_epochs=1)
    assert model.reader.texts(corpus.rollouts[0])[0].goal == "task0"
