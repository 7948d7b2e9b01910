import json
import zipfile

import pandas as pd
import pytest

import rewardlab as rl
from rewardlab.data.multiwoz.evaluator import normalize
from rewardlab.data.multiwoz.rollouts import delexicalize
from rewardlab.data.multiwoz.slots import active_domains, normalize_slots
from tests.helpers import SHARED, needs_data


@pytest.fixture
def root(tmp_path):
    """One invented dialogue: find a cheap hotel, book it, get its phone number, and take a taxi."""

    def exchange(text, price, booked, taxi):
        metadata = {
            "hotel": {"semi": {"pricerange": price, "area": "not mentioned"}, "book": {"booked": booked}},
            "taxi": {"semi": {"leaveAt": taxi}, "book": {"booked": []}},
        }
        return [{"text": "Go on ."}, {"text": text, "metadata": metadata, "span_info": []}]

    goal = {
        "hotel": {"info": {"pricerange": "cheap"}, "reqt": ["phone"], "book": {"day": "monday"}},
        "taxi": {"info": {}, "reqt": ["phone"]},
    }
    log = (
        exchange("One .", "cheap", [], "")
        + exchange("Two .", "cheap", [{}], "")
        + exchange("Three .", "cheap", [{}], "10:00")
    )
    with zipfile.ZipFile(tmp_path / "test.json.zip", "w") as archive:
        archive.writestr(
            "test.json", json.dumps({name: {"goal": goal, "log": log} for name in ("ONE1", "ONE2")})
        )
    for folder in ("db", "predictions"):
        (tmp_path / folder).mkdir()
    hotels = [{"id": "0", "pricerange": "cheap"}, {"id": "1", "pricerange": "expensive"}]
    for domain in ("hotel", "restaurant", "attraction"):
        (tmp_path / "db" / f"{domain}_db.json").write_text(json.dumps(hotels))
    (tmp_path / "db" / "train_db.json").write_text(json.dumps([{"trainID": "TR1"}]))
    return tmp_path


def predict(root, content):
    (root / "predictions" / "mine.json").write_text(json.dumps(content))
    return root / "predictions" / "mine.json"


@pytest.mark.parametrize(
    ("said", "hard", "soft"),
    [
        (["[hotel_name] on [value_phone]", "[ref]", "[taxi_phone]"], [1, 1], [1, 1]),
        (["[name] on [phone], [reference]", "done", "[phone]"], [1, 0], [1, 0.5]),  # before it was booked
        (["[name]", "[reference]", "[phone]"], [1, 0], [1, 0.5]),  # the taxi's phone is not the hotel's
        (["[phone]", "[reference]", "[phone]"], [0, 0], [0.5, 1]),  # nothing was offered
    ],
)
def test_match_and_success_by_hand(root, said, hard, soft):
    path = predict(root, {"one1": [{"response": text} for text in said]})
    assert rl.multiwoz.evaluate(path, root=root)[["match", "success"]].iloc[0].tolist() == hard
    assert (
        rl.multiwoz.evaluate("mine.json", root=root, soft=True)[["match", "success"]].iloc[0].tolist() == soft
    )


def test_the_systems_own_state_decides_what_it_offered(root):
    path = predict(
        root, {"one1": [{"response": "[name]", "state": {"hotel": {"price range": "expensive"}}}] * 3}
    )
    assert rl.multiwoz.evaluate(path, root=root)["match"].tolist() == [0]


def test_a_missing_turn_is_reported_and_never_shifted(root):
    predict(root, {"one1": [{"response": "a"}] * 3, "ONE2.json": [{"response": "a"}] * 2, "other": []})
    corpus = rl.load_corpus(root)
    assert [one.key for one in corpus.rollouts] == [("one1", "mine"), ("one1", "human"), ("one2", "human")]
    assert "one2 has 2 for 3" in corpus.notes[0]
    assert "MultiWOZ lacks (1): other" in corpus.notes[1]


def test_a_malformed_prediction_is_named(root):
    with pytest.raises(rl.InputError, match=r"mine\.json, dialogue one1, turn 1: it needs a .response"):
        rl.multiwoz.evaluate(predict(root, {"one1": [{"response": ""}, {"text": ""}]}), root=root)


def test_normalized_text():
    assert (
        normalize("2 [hotel_type]-s at [arrive by] , [value_id] , [what] is [Postcode] .")
        == "2 TYPE at TIME, TRAINID, is POST."
    )
    spans = [
        ["", "Area", "x", 4, 4],
        ["", "Name", "x", 2, 3],
        ["", "Food", "x", 3, 3],
        ["", "Day", "dontcare", 0, 0],
    ]
    assert delexicalize("It 's Red Lion north", spans) == "It's [name] [area]"


@pytest.mark.parametrize(
    ("written", "time"),
    [
        ("9:05", "09:05"),
        ("18 : 30", "18:30"),
        ("1545", "15:45"),
        ("by 7pm", "19:00"),
        ("12", "12:00"),
        ("12:30 p.m.", "12:30"),
        ("after 930", "09:30"),
        ("noon", "12:00"),
    ],
)
def test_clock_times(written, time):
    assert normalize_slots({"leaveAt": written}) == {"leave": time}


def test_the_active_domain_follows_the_state():
    both = {"hotel": {"area": "north"}, "taxi": {"leave": "10:00", "arrive": "11:00"}}
    assert active_domains([{}, both, both, both]) == [(), ("taxi",), ("hotel",), ("hotel",)]


@needs_data
def test_every_system_agrees_with_the_standard_evaluator():
    corpus = rl.multiwoz.load(SHARED / "multiwoz")
    ours = pd.DataFrame(
        [{"system": r.source, "dialogue_id": r.dialogue_id, **r.metrics} for r in corpus.rollouts]
    )
    both = ours.merge(
        pd.read_csv(SHARED / "multiwoz/expected/per_dialogue.csv"), on=["system", "dialogue_id"]
    )
    assert len(both) == len(ours) == 12943
    for metric in ("match", "success", "bleu"):
        agrees = (both[f"{metric}_x"] - both[f"{metric}_y"]).abs() < 0.011
        assert agrees.groupby(both["system"]).mean().min() >= 0.995, metric
