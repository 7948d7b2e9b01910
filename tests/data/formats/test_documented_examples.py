"""Each example in docs/formats.md and docs/examples shows a better rollout beside one that says goodbye."""

import json
import re

import pytest

import rewardlab as rl
from rewardlab.data.labels import label_of, resolve_label
from tests.helpers import ROOT

PAGE = (ROOT / "docs" / "formats.md").read_text(encoding="utf-8")
FILES = dict(re.findall(r"```\w+ (\S+)\n(.*?)```", PAGE, re.DOTALL))
EXAMPLES = ROOT / "docs" / "examples"
FILES |= {path.relative_to(EXAMPLES).as_posix(): path.read_text("utf-8") for path in EXAMPLES.rglob("*.*")}
FIELDS = {name: json.loads(text) for name, text in re.findall(r"-p data (\S+) -p fields '(.*)'", PAGE)}


@pytest.mark.parametrize("example", sorted({name.partition("/")[0] for name in FILES}))
def test_the_example_loads_as_one_ranked_dialogue(tmp_path, example):
    for name, text in FILES.items():
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(text, encoding="utf-8")
    corpus = rl.load_corpus(tmp_path / example, fields=FIELDS.get(example))
    weights = resolve_label(None, corpus)
    worse, better = sorted(corpus.rollouts, key=lambda rollout: label_of(rollout, weights))
    assert len(corpus) == 1
    assert label_of(worse, weights) < label_of(better, weights)
    assert [turn.response for turn in worse.turns] == ["Goodbye."]
