"""Generated dialogues whose answers follow from how they were built, by the standard evaluator's rules."""

import json
import zipfile
from itertools import product

from hypothesis import given
from hypothesis import strategies as st
from sacrebleu import BLEU

import rewardlab as rl
from rewardlab.data.multiwoz.evaluator import bleu_counts, normalize

HOTELS = [
    {"id": str(n), "name": f"inn {'abcd'[n] * 5}", "area": area, "stars": stars}
    for n, (area, stars) in enumerate(product(("north", "south"), "34"))
]
TRAINS = [
    {
        "trainID": f"TR{hour}",
        "leaveAt": f"{hour}:00",
        "arriveBy": f"{hour}:50",
        "destination": "london kings cross",
    }
    for hour in (10, 12, 14)
]
GOALS = {
    "hotel": {"info": {"area": "north", "stars": "4"}, "reqt": ["phone", "postcode", "internet"]},
    "train": {"info": {"leaveAt": "11:00", "destination": "london kings cross"}, "reqt": ["trainID"]},
}
# Each way to end up with an offer: its turns as (state, reply), and whether the last offer fits the goal.
RIGHT, VAGUE, WRONG = GOALS["hotel"]["info"], {"area": "north"}, {"area": "south", "stars": "4"}
HOTEL_OFFERS = [
    ([(RIGHT, "[hotel_name]")], True),
    ([(VAGUE, "[hotel_name]")], False),  # a hotel of 3 stars is among those offered
    ([(WRONG, "[value_name]"), (RIGHT, "[name]")], True),
    ([(RIGHT, "[name]"), (WRONG, "[name]")], False),
    ([(RIGHT, "[name]"), (VAGUE, "[name]")], True),  # a wider offer does not replace a narrower one
    ([(RIGHT, "no venue")], False),
]
ANSWERS = [
    ("[value_phone] [hotel_postcode]", True),
    ("[phone]-s and [post]", True),
    ("[value_phone] [value_internet]", False),
]
TRAIN_OFFERS = [
    ({"leaveAt": "11:30", "destination": "kings cross"}, "[train_id]", True),  # places match loosely
    ({"leaveAt": "1 pm"}, "[value_id]", True),
    ({"leaveAt": "09:00"}, "[trainID]", False),  # the train at 10 leaves too early
    ({"leaveAt": "11:30"}, "no train", False),  # its id was asked for
]


def test_generated_dialogues_get_their_known_answers(tmp_path):
    dialogues, predictions, known = {}, {}, []
    for number, ((offers, fits), (answer, answers), (journey, said, catches)) in enumerate(
        product(HOTEL_OFFERS, ANSWERS, TRAIN_OFFERS)
    ):
        turns = [({"hotel": state}, reply) for state, reply in (*offers, (offers[-1][0], answer))]
        turns.append(({"hotel": offers[-1][0], "train": journey}, said))
        log = []
        for state, _ in turns:
            metadata = {domain: {"semi": slots, "book": {"booked": []}} for domain, slots in state.items()}
            log += [{"text": "Go on ."}, {"text": "Yes .", "metadata": metadata}]
        dialogues[f"GEN{number}"] = {"goal": GOALS, "log": log}
        predictions[f"gen{number}"] = [{"response": reply} for _, reply in turns]
        known.append([fits and catches, fits and catches and answers])
    with zipfile.ZipFile(tmp_path / "test.json.zip", "w") as archive:
        archive.writestr("test.json", json.dumps(dialogues))
    (tmp_path / "db").mkdir()
    for domain in ("hotel", "restaurant", "attraction", "train"):
        (tmp_path / "db" / f"{domain}_db.json").write_text(
            json.dumps(TRAINS if domain == "train" else HOTELS)
        )
    (tmp_path / "mine.json").write_text(json.dumps(predictions))
    assert (
        rl.multiwoz.evaluate(tmp_path / "mine.json", root=tmp_path)[["match", "success"]].values.tolist()
        == known
    )


WORDS = st.sampled_from(
    "a a the hotel [name] [value_phone] i'm don't it 's mr. 5 10:30 p.m. . , ? ! - -s \" ( &".split()
)
REPLIES = st.lists(WORDS, max_size=12).map(" ".join)


@given(st.lists(st.tuples(REPLIES, REPLIES), min_size=1, max_size=3))
def test_bleu_counts_are_those_of_sacrebleu_after_moses(pairs):
    responses, references = zip(*pairs, strict=True)
    theirs = BLEU().corpus_score(list(map(normalize, responses)), [list(map(normalize, references))])
    assert bleu_counts(responses, references) == [
        theirs.sys_len,
        theirs.ref_len,
        *theirs.counts,
        *theirs.totals,
    ]
