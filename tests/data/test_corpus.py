import json
import math

import pytest

import rewardlab as rl
from rewardlab.data.labels import label_of, resolve_label, successful
from tests.helpers import rollout


def corpus_of(count):
    return rl.Corpus.from_rollouts(rollout(str(i)) for i in range(count))


def test_a_split_is_a_partition_that_new_dialogues_do_not_move():
    small, large = corpus_of(200).split(valid=0.2, test=0.3), corpus_of(2000).split(valid=0.2, test=0.3)
    assert sorted(name for part in large for name in part.ids) == sorted(corpus_of(2000).ids)
    assert [len(part) / 2000 for part in large] == pytest.approx([0.5, 0.2, 0.3], abs=0.03)
    assert all(set(a.ids) <= set(b.ids) for a, b in zip(small, large, strict=True))
    assert corpus_of(200).split(valid=0.2, test=0.3, seed=1)[2].ids != small[2].ids


@pytest.mark.parametrize(
    ("split", "message"),
    [
        ({"train": ["0"], "valid": ["0"], "test": []}, "0 in two parts"),
        ({"train": ["9"], "valid": [], "test": []}, "lacks: 9"),
        ({"train": ["0"]}, "three lists"),
    ],
)
def test_a_bad_split_file_is_refused(tmp_path, split, message):
    (tmp_path / "split.json").write_text(json.dumps(split))
    with pytest.raises(rl.InputError, match=message):
        corpus_of(3).split_by(tmp_path / "split.json")


def test_keys_are_unique():
    with pytest.raises(rl.InputError, match="two rollouts"):
        rl.Corpus.from_rollouts([rollout(), rollout()])


def test_the_summary_counts_what_is_missing_and_keeps_text_as_text():
    page = rl.Corpus.from_rollouts([rollout(source="<script>", success=1), rollout(name="b")])._repr_html_()
    assert "missing for 1" in page
    assert "<script>" not in page


def having(metrics):
    return rl.Corpus.from_rollouts(rollout(name=str(i), **dict.fromkeys(metrics, i)) for i in (0, 1))


@pytest.mark.parametrize(
    ("metrics", "label"),
    [
        (["bleu", "match", "success"], {"success": 1, "match": 1}),
        (["cost", "passed"], {"passed": 1}),
        (["latency", "is_correct"], {"is_correct": 1}),
    ],
)
def test_the_default_label_is_the_outcome(metrics, label):
    assert resolve_label(None, having(metrics)) == label


def test_an_unclear_label_is_asked_for():
    with pytest.raises(rl.InputError, match=r"(?s)\ba\b.*\bb\b.*label="):
        resolve_label(None, having(["a", "b"]))
    with pytest.raises(rl.InputError, match="Did you mean 'success'"):
        resolve_label("sucess", having(["success"]))


def test_a_label_is_a_weighted_sum_and_missing_if_a_part_is():
    assert label_of(rollout(success=1, bleu=25), {"success": 1, "bleu": 0.02}) == 1.5
    assert math.isnan(label_of(rollout(success=1), {"success": 1, "bleu": 0.02}))


def test_without_pass_or_fail_the_best_rollouts_count_as_successful():
    corpus = rl.Corpus.from_rollouts(
        [rollout(name="a", score=2), rollout(name="b", score=7), rollout(name="c")]
    )
    assert [one.rollout_id for one in successful(corpus, {"score": 1})] == ["b"]


def test_a_turn_is_pivotal_only_if_nothing_else_does_its_work():
    corpus = rl.Corpus.from_rollouts(
        [rollout(responses=["a", "b", "b", "c"]), rollout(name="fail", responses=["b"])]
    )
    marked = rl.mark_pivotal(corpus, lambda one: {"a", "b"} <= {turn.response for turn in one.turns})
    assert [[turn.pivotal for turn in one.turns] for one in marked.rollouts] == [
        [True, False, False, False],
        [None],
    ]


def test_requests_that_differ_in_a_name_form_one_group():
    def task(template, name):
        words = " ".join(letter + template for letter in "uvwxyz")
        return rl.Rollout(
            dialogue_id=f"{template} {name}", rollout_id="0", turns=(rl.Turn(user=f"{words} {name}"),)
        )

    corpus = rl.Corpus.from_rollouts(
        task(template, name) for template in "abcdefghijkl" for name in ("ann", "bob")
    )
    assert corpus.grouping.of == {name: f"{name[0]} ann" for name in corpus.ids}
