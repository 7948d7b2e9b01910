"""What a user installs works away from the checkout."""

import os
import shutil
import subprocess
import sys
import zipfile

import pytest

import rewardlab as rl
from rewardlab.agents.examples import tool_use_logs
from tests.helpers import ROOT, write_lines

# The dependencies and the build backend are already here, so nothing is fetched.
PIP = [sys.executable, "-m", "pip", "--quiet", "--disable-pip-version-check"]
ALONE = ["--no-deps", "--no-build-isolation", "--no-index"]


def call(*command, **options):
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def wheel(folder):
    call(*PIP, "wheel", *ALONE, "--wheel-dir", folder, ROOT)
    [built] = folder.glob("*.whl")
    names = zipfile.ZipFile(built).namelist()
    assert "rewardlab/py.typed" in names
    assert any(name.endswith("/LICENSE") for name in names)
    return built


def git_url(folder):
    """Of the files as they are now, committed or not."""
    if not shutil.which("git"):
        pytest.skip("git is not installed")
    git = [
        "git",
        f"--git-dir={folder}",
        f"--work-tree={ROOT}",
        "-c",
        "user.name=test",
        "-c",
        "user.email=test",
    ]
    call("git", "init", "--bare", folder)
    call(*git, "add", "--all", cwd=ROOT)
    call(*git, "commit", "--message", "As it stands", "--no-gpg-sign", cwd=ROOT)
    return f"git+{folder.as_uri()}"


@pytest.mark.parametrize("source", [wheel, git_url])
def test_an_install_runs_init_and_a_notebook_in_an_empty_folder(source, tmp_path):
    site, home = tmp_path / "site", tmp_path / "home"
    call(*PIP, "install", *ALONE, "--target", site, source(tmp_path / "source"))
    home.mkdir()
    there = {"cwd": home, "env": os.environ | {"PYTHONPATH": str(site)}}
    assert call(sys.executable, "-c", "import rewardlab; print(rewardlab.__file__)", **there).startswith(
        str(site)
    )

    call(site / "bin" / "rewardlab", "init", "mine", **there)
    assert {path.name for path in (home / "mine").iterdir()} == {
        p.name for p in ROOT.glob("notebooks/*.ipynb")
    }
    write_lines(home / "logs.jsonl", tool_use_logs(tasks=12))
    call(site / "bin" / "rewardlab", "run", "agents", "-p", "data", "logs.jsonl", **there)
    assert rl.Scores.load(home / "runs" / "logs").corpus == rl.load_corpus(home / "logs.jsonl")
    assert (home / "runs" / "logs" / "exports" / "verdict.json").is_file()
