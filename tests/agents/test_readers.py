"""One battery over every reader of a producer's logs."""

import shutil

import pytest

import rewardlab as rl
from rewardlab.data.formats.readers import READERS, SHAPES
from tests.data.formats.test_logs import LOGS

EXAMPLES = {
    "inspect": "inspect.json",
    "tau2": "tau2-dir",
    "harbor": "harbor-job",
    "swe-bench": "swe-bench-run",
    "swe-agent": "swe-agent",
    "mini-swe-agent": "mini-swe-agent",
    "claude-code": "claude-code",
    "codex": "codex",
    "gemini-cli": "gemini-cli",
    "adk": "adk-session",
    "opentelemetry": "otel-genai.json",
    "langfuse": "langfuse",
    "verifiers": "verifiers-traces.jsonl",
    "verl": "verl.jsonl",
    "convlab": "convlab3.json",
    "llama-factory": "llamafactory-v1-pair.jsonl",
    "openhands": "openhands",
    "api": "gemini.jsonl",
}
every_reader = pytest.mark.parametrize("name", EXAMPLES)


def copied(name, tmp_path):
    """The example in a folder of its own, and its files."""
    source = LOGS / EXAMPLES[name]
    target = (shutil.copytree if source.is_dir() else shutil.copy)(source, tmp_path / source.name)
    return target, [target] if source.is_file() else sorted(
        path for path in target.rglob("*") if path.is_file()
    )


def test_every_reader_has_an_example():
    assert {reader.name for reader in READERS if reader not in SHAPES} == {*EXAMPLES, "multiwoz", "caspi"}


@every_reader
def test_stating_the_format_gives_what_the_guess_gives(name):
    assert rl.load_corpus(LOGS / EXAMPLES[name], format=name) == rl.load_corpus(LOGS / EXAMPLES[name])


@every_reader
def test_it_is_stored_whole(name, tmp_path):
    corpus = rl.load_corpus(LOGS / EXAMPLES[name])
    rl.save_corpus(corpus, tmp_path / "stored.jsonl")
    assert rl.load_corpus(tmp_path / "stored.jsonl") == corpus


@every_reader
def test_windows_line_ends_and_a_byte_order_mark_change_nothing(name, tmp_path):
    path, files = copied(name, tmp_path)
    for file in files:
        file.write_bytes(b"\xef\xbb\xbf" + file.read_bytes().replace(b"\n", b"\r\n"))
    assert rl.load_corpus(path) == rl.load_corpus(LOGS / EXAMPLES[name])


@every_reader
def test_a_file_that_was_cut_is_named(name, tmp_path):
    path, files = copied(name, tmp_path)
    for file in files:
        file.write_bytes(file.read_bytes().rstrip()[:-3])
    with pytest.raises(rl.InputError, match=r"\.(jsonl?|traj)\b.*broken JSON"):
        rl.load_corpus(path)


@every_reader
def test_another_stated_format_is_refused(name):
    with pytest.raises(rl.InputError, match=r"not in the format|cannot find|no format"):
        rl.load_corpus(LOGS / EXAMPLES[name], format="verl" if name != "verl" else "codex")


def test_a_record_that_fits_two_producers_is_no_guess():
    both = {
        "trajectory_format": "mini-swe-agent-1",
        "reward_info": None,
        "task_id": 1,
        "messages": [["user", "Hi"], ["assistant", "Hello"]],
    }
    with pytest.raises(rl.InputError, match=r'tau2, mini-swe-agent.*format="tau2"'):
        rl.load_corpus([both])
    assert rl.load_corpus([both], format="chat").rollouts[0].turns[0].text == "Hello"
