"""Every request goes to a port on this machine that refuses it."""

import os
import socket
import subprocess
import sys

import pytest

from rewardlab.cli.commands import main

SCRIPT = """
import time
import rewardlab as rl
time.sleep = lambda seconds: None  # the hub's client waits between its retries
try:
    rl.train(rl.demo_corpus(dialogues=5), kind="neural", out="run")
except rl.InputError as error:
    print(error)
"""


@pytest.fixture
def nowhere(monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        yield f"http://127.0.0.1:{deaf.getsockname()[1]}"


def test_a_download(nowhere, tmp_path, capsys):
    assert main(["download", "camrest", "--to", str(tmp_path), "--mirror", nowhere]) == 2
    assert "Check the network" in capsys.readouterr().err
    assert not any(tmp_path.iterdir())


def test_an_encoder_that_is_not_in_the_cache(nowhere, tmp_path):
    environment = os.environ | {"HF_ENDPOINT": nowhere, "HF_HUB_CACHE": str(tmp_path / "cache")}
    found = subprocess.run(
        [sys.executable, "-c", SCRIPT], env=environment, cwd=tmp_path, capture_output=True, text=True
    )
    assert "Cannot load the encoder" in found.stdout
    assert "encoder='scratch', which needs no download" in found.stdout
    assert not (tmp_path / "run").exists()
