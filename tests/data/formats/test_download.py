import hashlib
import threading
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import pandas as pd
import pytest

import rewardlab as rl
from rewardlab.agents.readers.workbench import build_workbench
from rewardlab.cli import download
from rewardlab.cli.commands import main
from tests.helpers import SHARED, needs_data


@pytest.fixture
def fetch(tmp_path, monkeypatch):
    """Runs the command against a loopback server that holds two pinned files."""
    (tmp_path / "served").mkdir()
    for name in "ab":
        (tmp_path / "served" / name).write_bytes(b"hello\n")
    pins = {
        "a.json": {"path": "a", "checksum": "sha256:" + hashlib.sha256(b"hello\n").hexdigest()},
        "db/b.json": {"path": "b", "checksum": "git:ce013625030ba8dba906f756967f9e9ca394464a"},
    }
    monkeypatch.setitem(download.DATASETS, "multiwoz", {"credit": "By its authors.", "files": pins})
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with ThreadingHTTPServer(
        ("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=tmp_path / "served")
    ) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        mirror = f"http://127.0.0.1:{server.server_port}"
        yield lambda: main(["download", "multiwoz", "--to", str(tmp_path / "data"), "--mirror", mirror])
        server.shutdown()


def test_files_arrive_once(tmp_path, fetch, capsys):
    assert fetch() == 0
    assert "By its authors." in capsys.readouterr().out
    assert (tmp_path / "data/db/b.json").read_text() == "hello\n"
    (tmp_path / "served/a").unlink()
    assert fetch() == 0


def test_an_altered_or_missing_file_is_an_error_that_keeps_the_rest(tmp_path, fetch, capsys):
    (tmp_path / "served/b").write_text("hel")
    assert fetch() == 2
    assert "cut or altered" in capsys.readouterr().err
    (tmp_path / "served/b").unlink()
    assert fetch() == 2
    assert "Cannot fetch" in capsys.readouterr().err
    assert [path.name for path in (tmp_path / "data").rglob("*.json")] == ["a.json"]


@needs_data
def test_the_pins_are_those_of_the_real_files():
    pins = download.DATASETS["multiwoz"]["files"]
    here = {name: SHARED / "multiwoz" / name for name in pins if name != "train.json.zip"}
    assert len(here) == 18
    assert all(
        pins[name]["checksum"][7:] == hashlib.sha256(path.read_bytes()).hexdigest()
        for name, path in here.items()
    )


def test_a_workbench_run_passes_by_the_writes_that_took_effect(tmp_path):
    def run(*steps, output="Done."):
        actions = ", ".join(
            f"(AgentAction(tool='email.delete_email', tool_input={{'email_id': '{one}'}}, log=''), '{said}')"
            for one, said in steps
        )
        return f"{{'output': '{output}', 'intermediate_steps': [{actions}]}}"

    right, wrong, refused = (
        ("1", "Deleted successfully."),
        ("2", "Deleted successfully."),
        ("9", "Not found."),
    )
    runs = [run(refused, right), run(right, wrong), run(), run(right, output="Agent stopped due to a limit")]
    task = {
        "query": "Delete it",
        "answer": str(['email.delete_email.func(email_id="1")']),
        "base_template": "t",
    }
    for name, rows in {
        "tasks/email_queries_and_answers.csv": [task],
        **{
            f"results/email/m{i}_all.csv": [{"query": "Delete it", "full_response": text}]
            for i, text in enumerate(runs)
        },
    }.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        pd.DataFrame(rows).to_csv(tmp_path / name)
    rollouts = rl.load_corpus(build_workbench(tmp_path)).rollouts
    assert [one.metrics["success"] for one in rollouts] == [1, 0, 0, 0]
    assert [[turn.label for turn in one.turns[:2]] for one in rollouts[:2]] == [[0, 1], [1, -1]]
