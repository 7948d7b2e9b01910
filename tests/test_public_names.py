"""Every public name works as the first thing that a process uses."""

import os
import subprocess
import sys

import pytest

import rewardlab as rl
from rewardlab.reward.kinds import KINDS
from rewardlab.reward.options import Options, config_class
from rewardlab.runs.settings import names_of

# The other libraries load once. Each name then gets a process in which nothing of rewardlab has loaded.
FIRST_USES = """
import os, sys
import anywidget, matplotlib.pyplot, pandas, pydantic, scipy.stats, seaborn, torch
for name in sys.argv[1:]:
    if not os.fork():
        try:
            import rewardlab as rl
            eval(f"rl.{name}")
        except Exception as error:
            print(name, repr(error), flush=True)
        os._exit(0)
    os.wait()
"""


@pytest.mark.slow
@pytest.mark.skipif(not hasattr(os, "fork"), reason="it starts its processes by fork")
def test_each_name_is_there_in_a_new_process():
    inner = [
        f"{name}.{part}" for name in ("multiwoz", "plots", "losses") for part in getattr(rl, name).__all__
    ]
    done = subprocess.run(
        [sys.executable, "-c", FIRST_USES, *rl.__all__, *inner], capture_output=True, text=True
    )
    assert (done.returncode, done.stdout) == (0, "")


def test_an_editor_is_offered_every_keyword_of_train():
    assert Options.__annotations__.keys() == {name for kind in KINDS for name in names_of(config_class(kind))}
