"""People's conversations, as their tools export them."""

import json

import pandas as pd
import pytest

import rewardlab as rl
from rewardlab.cli.download import build_uss
from tests.helpers import SHARED, invented_words, needs_data, said

TALK = ["Where is my parcel?", "It ships on Monday.", "Cancel it then.", "Cancelled.", "Thanks."]


def table(count=3, **columns):
    """A row for each message. Each further column has a value for each of the five."""
    return pd.DataFrame(
        {"conversation_id": f"c{n}", "role": message["role"], "text": message["content"], "rating": n + 1}
        | {name: values[place] for name, values in columns.items()}
        for n in range(count)
        for place, message in enumerate(said(*TALK))
    )


def texts(one):
    return [text for turn in one.turns for text in (turn.user, turn.text)]


def first(data, **options):
    return rl.load_corpus(data, **options)["c0"].rollouts[0]


@pytest.mark.parametrize(
    "order",
    [
        {"timestamp": [f"2026-03-01 10:0{n}:00" for n in range(5)]},
        {
            "created_at": [
                f"March 1, 2026 {time}" for time in ("9:58 AM", "10:01 AM", "11:00 AM", "1:00 PM", "2:00 PM")
            ]
        },
        {"message_id": [8, 9, 10, 11, 12]},
    ],
    ids=str,
)
def test_messages_listed_newest_first_are_read_as_they_were_written(order, tmp_path):
    table(**order)[::-1].to_csv(tmp_path / "chats.csv", index=False)
    one = first(tmp_path / "chats.csv")
    assert [*texts(one), one.closing] == TALK


@pytest.mark.parametrize(
    ("name", "parent"), [("id", "parentId"), ("messageId", "parentMessageId"), ("message_id", "parent_id")]
)
def test_a_regenerated_reply_is_no_turn_of_the_branch_that_goes_on(name, parent):
    tree = [
        ("user", "Hi", None),
        ("assistant", "Discarded.", 0),
        ("assistant", "Kept.", 0),
        ("user", "And?", 2),
        ("assistant", "No more.", 3),
    ]
    messages = [
        {name: f"m{n}", parent: None if above is None else f"m{above}", "role": role, "content": text}
        for n, (role, text, above) in enumerate(tree)
    ]
    assert texts(first([{"task_id": "c0", "rating": 1, "messages": messages}])) == [
        "Hi",
        "Kept.",
        "And?",
        "No more.",
    ]


@pytest.mark.parametrize(
    ("name", "down", "up"),
    [
        ("annotation", {"rating": -1}, {"rating": 1}),
        ("feedback", {"rating": "thumbsDown"}, {"rating": "thumbsUp"}),
        ("rating", 0, 1),
    ],
)
def test_a_thumb_on_a_reply_is_its_label(name, down, up):
    messages = said(*TALK)
    messages[1][name], messages[3][name] = down, up
    worse, better = first([{"task_id": "c0", "messages": messages}]).turns
    assert worse.label < better.label


@pytest.mark.parametrize("column", ["turn_label", "mood"])
def test_a_rating_on_the_users_next_message_is_the_replys_label(column):
    one = first(table(**{column: [None, None, 2, None, 5]}), fields={"turn_label": column})
    assert [turn.label for turn in one.turns] == [2, 5]


@pytest.mark.parametrize(("column", "fields"), [("kind", {}), ("move", {"kind": "move"})])
def test_a_column_gives_each_turn_its_kind(column, fields):
    one = first(table(**{column: [None, "inform", None, "confirm", None]}), fields=fields)
    assert [turn.kind for turn in one.turns] == ["inform", "confirm"]


def test_a_column_that_varies_is_named_with_the_keyword_that_reads_it():
    notes = " ".join(map(str, rl.load_corpus(table(move=list("abcde"))).notes))
    assert "move" in notes
    assert "fields=" in notes


def test_each_speaker_has_their_own_outcome_whoever_spoke_first():
    points = {"seller": 30, "buyer": 10}
    rows = pd.DataFrame(
        {"conversation_id": f"c{n}", "speaker": who, "text": invented_words(f"{n}{k}"), "points": points[who]}
        for n in range(4)
        for k, who in enumerate(2 * sorted(points, reverse=n % 2))
    )
    metrics = [one.metrics for one in rl.load_corpus(rows, speakers=["seller"]).rollouts]
    assert metrics == [{"points": 30, "other_points": 10}] * 4


@needs_data
def test_every_negotiator_of_casino_gets_their_own_points():
    rows = pd.read_csv(path := SHARED / "chats" / "casino.csv.gz")
    for speaker, own in rows.groupby("speaker"):
        expected = own.groupby("conversation_id")["points"].first().rename(index=str).to_dict()
        corpus = rl.load_corpus(path, speakers=[speaker])
        assert {one.dialogue_id: one.metrics["points"] for one in corpus.rollouts} == expected


def test_a_status_that_never_varies_is_not_the_label_beside_a_rating():
    records = [
        {"conversation_id": n, "status": "resolved", "csat": n % 5 + 1, "messages": said(*TALK)}
        for n in range(10)
    ]
    assert rl.score(lambda one: 0, rl.load_corpus(records)).label == {"csat": 1.0}


def test_a_rating_that_one_row_lacks_comes_from_the_others(tmp_path):
    rows = table().astype({"rating": str})
    rows.loc[0, "rating"] = "n/a"
    rows.to_csv(tmp_path / "chats.csv", index=False)
    assert first(tmp_path / "chats.csv").metrics == {"rating": 1}


def test_system_beside_user_is_the_agent():
    messages = [{"speaker": ("USER", "SYSTEM")[n % 2], "utterance": text} for n, text in enumerate(TALK[:4])]
    one = first([{"task_id": "c0", "rating": 1, "messages": messages}])
    assert (texts(one), one.goal) == (TALK[:4], "")


def test_a_file_in_which_no_message_is_understood_is_refused():
    events = [{"event": "user", "text": "Hi"}, {"event": "bot", "text": "Hello."}]
    with pytest.raises(rl.InputError):
        rl.load_corpus(
            [{"sender_id": n, "rating": n, "events": events} for n in range(4)], fields={"messages": "events"}
        )


@pytest.mark.parametrize(
    "earlier", [{"instruction": TALK[2], "input": "", "history": [TALK[:2]]}, {"context": said(*TALK[:3])}]
)
def test_a_pair_keeps_its_conversation(earlier):
    chosen = rl.load_corpus([earlier | {"chosen": TALK[3], "rejected": "No."}]).rollouts[0]
    assert texts(chosen) == TALK[:4]


def test_cells_that_hold_lists_of_turns_are_turns(tmp_path):
    lists = {"prompt": TALK[0:4:2], "response_a": TALK[1::2], "response_b": ["Why?", "No."]}
    row = {"id": 1, "winner": "model_a"} | {name: json.dumps(items) for name, items in lists.items()}
    pd.DataFrame([row]).to_csv(tmp_path / "votes.csv", index=False)
    assert texts(rl.load_corpus(tmp_path / "votes.csv").rollouts[0]) == TALK[:4]


def test_answers_that_begin_with_the_prompts_words_by_chance_stay_whole():
    pair = {"prompt": "Hello", "chosen": "Hello! How can I help?", "rejected": "Hello there."}
    assert [one.turns[0].text for one in rl.load_corpus([pair]).rollouts] == [
        pair["chosen"],
        pair["rejected"],
    ]


def test_uss_becomes_a_table_with_the_mean_of_peoples_ratings(tmp_path):
    lines = [
        "USER\tA hotel, please.\tHotel-Inform\t3,3",
        "SYSTEM\tWhich area?\tHotel-Request\t",
        'USER\t"North", I said.\tHotel-Inform\t1,2',
        "USER\tOVERALL\t\t2,3",
    ]
    for name in ("MWOZ", "ReDial"):
        (tmp_path / f"{name}.txt").write_text("\n" + "\n".join(lines) + "\n")
    build_uss(tmp_path)
    [one] = rl.load_corpus(tmp_path / "mwoz.csv").rollouts
    assert (one.metrics, one.turns[0].label, one.closing) == ({"rating": 2.5}, 1.5, '"North", I said.')
