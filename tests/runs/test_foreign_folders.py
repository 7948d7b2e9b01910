"""A stored folder may be damaged, or someone else's."""

import json
import pickle
import shutil
from pathlib import Path

import pytest
import torch
from transformers import BertConfig

import rewardlab as rl
from rewardlab.reward.neural.encoders import rebuild
from tests.helpers import ROOT, good_and_bad, tiny_tokenizer

STORED = ROOT / "tests" / "stored" / "format-1"
LOADS = {"model": rl.RewardModel.load, "scores": rl.Scores.load}


class Planted:
    def __init__(self, mark):
        self.mark = mark

    def __reduce__(self):
        return Path.touch, (self.mark,)


@pytest.fixture
def run(tmp_path):
    return shutil.copytree(STORED, tmp_path / "run")


def edit(path, change):
    manifest = json.loads(path.read_text())
    change(manifest)
    path.write_text(json.dumps(manifest))


@pytest.mark.parametrize("name", sorted(path.relative_to(STORED).as_posix() for path in STORED.glob("*/*")))
def test_a_cut_or_missing_file_is_named(run, name):
    path, load = run / name, LOADS[name.partition("/")[0]]
    path.write_bytes(path.read_bytes()[:-9])
    with pytest.raises(rl.InputError, match=path.name):
        load(run)
    path.unlink()
    with pytest.raises(rl.InputError, match=path.name):
        load(run)


@pytest.mark.parametrize(
    ("part", "key"),
    [("model", key) for key in ("config", "style", "layout", "architecture", "experience", "files")]
    + [("scores", key) for key in ("metrics", "corpus", "training")],
)
def test_a_manifest_of_the_wrong_shape(run, part, key):
    edit(run / part / f"{part}.json", lambda manifest: manifest.update({key: 7}))
    with pytest.raises(rl.InputError, match=rf"{part}\.json is damaged"):
        LOADS[part](run)


def test_code_that_a_stored_model_names_is_not_run(run, tmp_path):
    (run / "model" / "planted.py").write_text(f"open({str(tmp_path / 'mark')!r}, 'w')")
    named = {
        "auto_map": {"AutoModel": "planted.Model", "AutoConfig": "planted.Config"},
        "_name_or_path": str(run / "model"),
        "experts_implementation": "someone/kernel",
    }
    edit(run / "model" / "model.json", lambda manifest: manifest["architecture"].update(named))
    model = rl.RewardModel.load(run)
    assert model.id == rl.RewardModel.load(STORED).id
    assert "someone" not in str(vars(rebuild(model.members[0].architecture).config))
    edit(run / "model" / "model.json", lambda manifest: manifest["architecture"].update(model_type="planted"))
    with pytest.raises(rl.InputError, match="planted"):
        rl.RewardModel.load(run)
    assert not (tmp_path / "mark").exists()


def test_a_pickle_in_place_of_weights_is_not_run(run, tmp_path):
    (run / "model" / "weights.safetensors").write_bytes(pickle.dumps(Planted(tmp_path / "mark")))
    edit(run / "model" / "model.json", lambda manifest: manifest.update(files={}))
    with pytest.raises(rl.InputError, match="damaged"):
        rl.RewardModel.load(run)

    BertConfig().save_pretrained(tmp_path / "encoder")
    tiny_tokenizer(["hello"]).save_pretrained(tmp_path / "encoder")
    torch.save(Planted(tmp_path / "mark"), tmp_path / "encoder" / "pytorch_model.bin")
    with pytest.raises(rl.InputError, match="Cannot load the encoder"):
        rl.train(good_and_bad(5), encoder=tmp_path / "encoder")
    with pytest.raises(rl.InputError, match="Cannot load the reward model"):
        rl.ClassifierScorer(tmp_path / "encoder")
    assert not (tmp_path / "mark").exists()
