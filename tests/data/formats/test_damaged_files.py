"""However a file is damaged, each reader gives a usable result or an InputError."""

import copy
import csv
import gzip
import io
import json
import tempfile
import zipfile
from pathlib import Path

import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import rewardlab as rl
from rewardlab.data.formats.chat import as_conversation
from rewardlab.data.multiwoz.evaluator import DATABASE_DOMAINS
from rewardlab.data.multiwoz.slots import describe_goal
from rewardlab.managers.venues import load_domain
from rewardlab.replies.chats import load_dailydialog
from rewardlab.reward.neural.inputs import Style, turn_texts
from tests.data.formats.test_documented_examples import FIELDS, FILES
from tests.helpers import good_and_bad

ODD = [None, True, -1, 0.5, 10**400, 1e308, float("nan"), "", " ", "x", "1,5", "[", "\ud83d", "\x00", "²"]
ODD += [
    [],
    {},
    [[]],
    [None],
    [1, "a"],
    {"a": None},
    {"role": "assistant"},
    {"info": 1, "reqt": 2},
    '{"a": [1]}',
]
SCRAPS = [
    b"",
    b"\x00",
    b"\xff",
    b'"',
    b",",
    b"\n",
    b"\r",
    b"{",
    b"]",
    b"\\",
    b"-",
    b"9" * 5000,
    b"\xef\xbb\xbf",
]

STATE = {"hotel": {"semi": {"area": "north"}, "book": {"booked": []}}}
GOAL = {"hotel": {"info": {"area": "north"}, "reqt": ["phone"], "book": {"day": "monday"}}}
SAID = {"text": "Try Ashley.", "metadata": STATE, "span_info": [["Hotel-Inform", "Name", "Ashley", 1, 1]]}
PREDICTED = {"response": "[hotel_name]", "state": {"hotel": {"area": "north"}}, "active_domains": ["hotel"]}
MULTIWOZ = {
    "test.json.zip": {"SNG1.json": {"goal": GOAL, "log": [{"text": "A hotel."}, SAID]}},
    "predictions/a.json": {"sng1": [PREDICTED]},
    **{
        f"db/{d}_db.json": [{"id": "1", "trainID": "1", "name": "ashley", "area": "north"}]
        for d in DATABASE_DOMAINS
    },
}
TURNS = [{"utterance": "Hi.", "emotion": "happiness"}] * 3
VENUES = [{"name": f"v{i}", "area": "ab"[i % 2], "phone": str(i)} for i in range(6)]
MEMBERS = {"test": "test.json", "chats": "data/dialogues.json", "venues": "data/CamRestDB.json"}


def usable(corpus, folder):
    rl.save_corpus(corpus, folder / "saved.jsonl")
    style = Style.of(corpus, "ledger", "response")
    for rollout in corpus.rollouts:
        assert all(isinstance(part, str) for text in turn_texts(rollout, style) for part in text[:4])
        assert isinstance(describe_goal(rollout.goal), str)
        assert len(as_conversation(rollout)) >= len(rollout.turns)
    saved = rl.load_corpus(folder / "saved.jsonl")
    assert [len(one.turns) for one in saved.rollouts] == [len(one.turns) for one in corpus.rollouts]
    return corpus


def loading(name):
    return lambda folder: usable(rl.load_corpus(folder / name, fields=FIELDS.get(name)), folder)


def parsed(name, text):
    if name.endswith(".csv"):
        return list(csv.reader(io.StringIO(text)))
    return json.loads(text) if name.endswith(".json") else list(map(json.loads, text.splitlines()))


def encoded(name, value):
    """A value as the kind of file that the name says."""
    buffer, rows = io.BytesIO(), value if isinstance(value, list) else [value]
    if name.endswith(".gz"):
        return gzip.compress(encoded(name[:-3], value), mtime=0)
    if name.endswith(".jsonl"):
        return "\n".join(map(json.dumps, rows)).encode()
    if name.endswith(".csv"):
        cells = [row if isinstance(row, list) else [row] for row in rows]
        csv.writer(text := io.StringIO()).writerows(cells)
        return text.getvalue().encode(errors="replace")
    if name.endswith((".parquet", ".xlsx")):
        table = pd.DataFrame(rows[1:], columns=rows[0])
        (table.to_parquet if name.endswith(".parquet") else table.to_excel)(buffer, index=False)
    elif name.endswith(".zip"):
        with zipfile.ZipFile(buffer, "w") as archive:
            archive.writestr(
                zipfile.ZipInfo(MEMBERS[name.partition(".")[0]]), json.dumps(value), zipfile.ZIP_DEFLATED
            )
    return buffer.getvalue() or json.dumps(value).encode()


DOCUMENTED = {name: parsed(name, text) for name, text in FILES.items()}
# Each reader's files, and how to read them.
CASES = {
    top: ({name: value for name, value in DOCUMENTED.items() if name.partition("/")[0] == top}, loading(top))
    for top in sorted({name.partition("/")[0] for name in DOCUMENTED})
}
CASES |= {
    name: ({name: DOCUMENTED["table.csv"]}, loading(name)) for name in ("a.parquet", "a.xlsx", "a.csv.gz")
}
CASES |= {
    "multiwoz": (MULTIWOZ, loading("")),
    "dailydialog": (
        {"chats.zip": [{"data_split": "train", "original_id": "1", "turns": TURNS}]},
        lambda folder: usable(load_dailydialog(folder / "chats.zip")[0][0], folder),
    ),
    "camrest": ({"venues.zip": VENUES}, lambda folder: repr(load_domain(folder / "venues.zip"))),
    "venues": ({"venues.jsonl": VENUES}, lambda folder: repr(load_domain(folder / "venues.jsonl"))),
    "split": (
        {"split.json": {"train": ["d0"], "valid": ["d1"], "test": []}},
        lambda folder: good_and_bad(2).split_by(folder / "split.json"),
    ),
}


def read(case, contents):
    with tempfile.TemporaryDirectory() as folder:
        for name, content in contents.items():
            Path(folder, name).parent.mkdir(exist_ok=True)
            Path(folder, name).write_bytes(content)
        return CASES[case][1](Path(folder))


def read_or_refused(case, contents):
    """What was read, or the message of the refusal. Any other exception fails the test."""
    try:
        return read(case, contents)
    except rl.InputError as error:
        return str(error)


def sound(case):
    return {name: encoded(name, value) for name, value in CASES[case][0].items()}


def places(value):
    for key in range(len(value)) if isinstance(value, list) else value if isinstance(value, dict) else ():
        yield value, key
        yield from places(value[key])


@pytest.mark.parametrize("case", CASES)
@settings(max_examples=30)
@given(rng=st.randoms(use_true_random=True))
def test_damaged_bytes(case, rng):
    contents = sound(case)
    name = rng.choice(list(contents))
    start = rng.randrange(len(contents[name]))
    end = start + rng.choice([0, 1, 5, 10**6])
    contents[name] = contents[name][:start] + rng.choice(SCRAPS) + contents[name][end:]
    assert read_or_refused(case, contents)


@pytest.mark.parametrize("case", [case for case in CASES if not case.startswith("a.")])
@settings(max_examples=60)
@given(rng=st.randoms(use_true_random=True))
def test_odd_values(case, rng):
    files = copy.deepcopy(CASES[case][0])
    for _ in range(rng.randint(1, 2)):
        holder, key = rng.choice(list(places(files)))
        if holder is not files and rng.random() < 0.2:
            del holder[key]
        else:
            holder[key] = copy.deepcopy(rng.choice(ODD))
    assert read_or_refused(case, {name: encoded(name, value) for name, value in files.items()})


@pytest.mark.parametrize("case", CASES)
def test_each_case_is_sound_before_it_is_damaged(case):
    found = read(case, sound(case))
    if isinstance(found, rl.Corpus) and case in (*FILES, "a.parquet", "a.xlsx", "a.csv.gz"):
        better, worse = found.rollouts  # as in every documented example
        assert len(found) == 1
        assert better.metrics != worse.metrics
    elif case == "split":
        assert [part.ids for part in found] == [["d0"], ["d1"], []]
    else:
        assert {"multiwoz": "[hotel_name]", "dailydialog": "Hi.", "caspi": "[value_phone]"}.get(
            case, "6 "
        ) in (found if isinstance(found, str) else str([one.turns for one in found.rollouts]))


def test_half_an_emoji_becomes_a_replacement_character(tmp_path):
    (tmp_path / "a.jsonl").write_text(r'{"dialogue_id": "a", "turns": [{"response": "\ud83d\ude00 \ud83d"}]}')
    assert rl.load_corpus(tmp_path / "a.jsonl").rollouts[0].turns[0].response == "😀 \ufffd"
