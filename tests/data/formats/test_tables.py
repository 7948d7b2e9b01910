import gzip

import openpyxl
import pandas as pd
import pytest

import rewardlab as rl
from tests.helpers import rollout, write_lines

HEADER = "dialogue_id,rollout_id,turn,response,success"
ROWS = ["007,a,0,None,1", "007,a,1,,1", "007,NA,0,null,0", "1e5,a,0,é,0.5"]
CLEAN = rl.Corpus.from_rollouts(
    [
        rollout("007", "a", ["None", ""], success=1),
        rollout("007", "NA", ["null"], success=0),
        rollout("1e5", "a", ["é"], success=0.5),
    ]
)


def load(tmp_path, *lines, **options):
    (tmp_path / "t.csv").write_text("\n".join(lines), encoding="utf-8", newline="")
    return rl.load_corpus(tmp_path / "t.csv", **options)


@pytest.mark.parametrize(
    "lines",
    [
        [HEADER, *ROWS],
        ["\ufeff" + HEADER + "\r", *(row + "\r" for row in ROWS)],
        [
            "Results, week 3",
            "",
            " Dialogue ID ,RolloutId,TURN,Response,Success ",
            *ROWS[:2],
            ",,,,",
            "",
            *ROWS[2:],
        ],
        ["sep=;", *(line.replace(",", ";").replace("0.5", "0,5") for line in (HEADER, *ROWS))],
        [line.replace(",", "\t") for line in (HEADER, *ROWS)],
        [HEADER, ROWS[1], ROWS[0], *ROWS[2:]],
        [HEADER, "007,a,1,None,", "007,a,2,,pass", "007,NA,1,null,FALSE", "1e5,a,1,é,50%"],
        [f",{HEADER}", *(f"{i},{row}" for i, row in enumerate(ROWS))],
        [line.replace(",", ", ") for line in (HEADER, *ROWS)],
        [HEADER, *ROWS, "Total,,1,,2.5", "Checked in March"],
    ],
    ids=[
        "clean",
        "windows",
        "titled",
        "european",
        "tabs",
        "unordered",
        "typed",
        "indexed",
        "spaced",
        "totalled",
    ],
)
def test_a_csv_as_people_save_it(tmp_path, lines):
    assert load(tmp_path, *lines) == CLEAN


def test_every_container_gives_the_same_corpus(tmp_path):
    rows = [row.split(",") for row in ROWS]
    frame = pd.DataFrame(rows, columns=HEADER.split(",")).astype({"turn": int, "success": float})
    frame.to_parquet(tmp_path / "t.parquet")
    frame.to_json(tmp_path / "t.json", orient="records", indent=1)
    (tmp_path / "t.csv.gz").write_bytes(gzip.compress(frame.to_csv(index=False).encode()))
    book = openpyxl.Workbook()
    book.active.append(["Read me first"])
    sheet = book.create_sheet("rollouts")
    for row in (["A title"], [], list(frame), *frame.to_numpy().tolist()):
        sheet.append(row)
    book.save(tmp_path / "t.xlsx")
    for data in (frame, frame.set_index("dialogue_id"), *tmp_path.iterdir()):
        assert rl.load_corpus(data) == CLEAN, data


@pytest.mark.parametrize("written", ["TRUE", "yes", "pass", "1.0", '"1,0"', " 1 "])
def test_ways_to_write_a_success(tmp_path, written):
    assert load(tmp_path, HEADER, f"d,a,0,hi,{written}").rollouts[0].metrics == {"success": 1}


def test_a_cell_may_hold_a_whole_rollout(tmp_path):
    assert len(load(tmp_path, HEADER, f"d,a,0,{'x' * 200_000},1").rollouts[0].turns[0].response) == 200_000


def test_rank_1_is_best(tmp_path):
    corpus = load(tmp_path, "dialogue_id,response,rank", "d,second,2", "d,first,1")
    labels = rl.score(lambda _: 0, corpus, label="rank").rollouts["label"]
    assert labels[1] > labels[0]


def test_an_empty_metric_is_missing_and_counted(tmp_path):
    corpus = load(tmp_path, f"{HEADER},bleu", "d,a,0,hi,,20", "d,b,0,hi,0,30")
    assert [one.metrics for one in corpus.rollouts] == [{"bleu": 20}, {"success": 0, "bleu": 30}]
    assert corpus.notes == ("Rollouts without success, left out of that metric alone (1): d/a",)


def test_turns_sort_as_numbers_and_a_gap_stays_a_gap(tmp_path):
    corpus = load(tmp_path, HEADER, "d,a,10,ten,1", "d,a,2,two,1", "d,a,0,zero,1")
    assert "lack a turn" in corpus.notes[0]
    rl.save_corpus(corpus, tmp_path / "saved.jsonl")
    turns = rl.score(lambda _: 0, rl.load_corpus(tmp_path / "saved.jsonl")).turns
    assert turns[["turn", "response"]].to_numpy().tolist() == [[0, "zero"], [2, "two"], [10, "ten"]]


@pytest.mark.parametrize(
    ("lines", "message"),
    [
        (
            [HEADER, "d,a,0,hi,1", "d,b,0,hi,great"],
            r"t\.csv, row 3: success is 'great', which is not a number",
        ),
        ([HEADER, "d,a,0,hi,inf"], "not a number"),
        ([HEADER, 'd,a,0,hi,"1,234"'], "decimals or thousands"),
        ([HEADER, "d,a,0,hi,1", "d,a,1,hi,0"], "row 3: success differs between the turns"),
        ([HEADER, "d,a,0,hi,1", "d,a,0,ho,1"], "turn 0 twice"),
        ([HEADER, "d,a,0,hi, there,1"], "row 2 has 6 cells under 5 headings"),
        ([HEADER, 'd,a,0,"hi,1', "d,b,0,ho,0"], "row 2: broken quoting"),
        ([HEADER, ",a,0,hi,1"], "row 2: dialogue_id is empty"),
        (
            ["dialogue_id,text,success", "d,hi,1"],
            r'found are: dialogue_id, text, success.*fields=\{"response"',
        ),
        ([HEADER], "holds no rollouts"),
    ],
)
def test_bad_tables_name_the_place(tmp_path, lines, message):
    with pytest.raises(rl.InputError, match=message):
        load(tmp_path, *lines)


def test_another_encoding_is_named(tmp_path):
    (tmp_path / "t.csv").write_bytes("\n".join([HEADER, *ROWS]).encode("cp1252"))
    with pytest.raises(rl.InputError, match="line 5: this is not UTF-8"):
        rl.load_corpus(tmp_path / "t.csv")


def test_the_native_file_comes_back_equal(tmp_path, demo):
    rl.save_corpus(demo, tmp_path / "c.jsonl")
    assert rl.load_corpus(tmp_path / "c.jsonl") == demo


def test_the_native_file_needs_little(tmp_path):
    record = {"dialogue_id": 7, "turns": [{"response": "hi"}], "metrics": {"success": True}}
    corpus = rl.load_corpus(write_lines(tmp_path / "c.jsonl", [record, record]))
    assert corpus.rollouts == (rollout("7", "0", success=1), rollout("7", "1", success=1))


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ('{"dialogue_id": "d", "turns": [{"resp', "line 3: broken JSON"),
        ('{"dialogue_id": "d", "turns": [{"user": "hi"}]}', 'line 3, turn 0: no "response"'),
        (
            '{"dialogue_id": "d", "turns": [{"response": ""}], "metrics": {"f1": "high"}}',
            "line 3: f1 is 'high'",
        ),
        (
            '{"dialogue_id": "d", "rollout_id": "a", "turns": [{"response": "other"}]}',
            "line 3 repeats rollout 'a'",
        ),
    ],
)
def test_bad_native_lines_name_the_place(tmp_path, line, message):
    (tmp_path / "c.jsonl").write_text(
        '{"dialogue_id": "d", "rollout_id": "a", "turns": [{"response": ""}]}\n\n' + line
    )
    with pytest.raises(rl.InputError, match=message):
        rl.load_corpus(tmp_path / "c.jsonl")


def test_in_a_folder_each_file_is_a_source(tmp_path):
    for name in ("big", "small"):
        (tmp_path / f"{name}.csv").write_text("\n".join([HEADER, "d,0,0,hi,1", "e,0,0,hi,1"]))
    (tmp_path / "notes.txt").write_text("hello")
    corpus = rl.load_corpus(tmp_path)
    assert [(one.rollout_id, one.source) for one in corpus["d"].rollouts] == [
        ("big/0", "big"),
        ("small/0", "small"),
    ]
    assert "notes.txt" in corpus.notes[0]


def test_a_source_called_human_is_no_speaker():
    rows = [
        {"dialogue_id": "d", "source": who, "turn": 0, "response": "Hi", "success": 1}
        for who in ("human", "v2")
    ]
    assert sorted(rl.load_corpus(pd.DataFrame(rows)).sources) == ["human", "v2"]
