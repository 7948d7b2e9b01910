import gc
import os

# Two test processes share two cores. This must be set before torch loads, and reaches the kernels too.
os.environ.setdefault("OMP_NUM_THREADS", "1")
# In the processes started from here, glibc keeps freed memory, which spares page faults.
os.environ.setdefault("MALLOC_TRIM_THRESHOLD_", "256000000")
os.environ.setdefault("MALLOC_MMAP_THRESHOLD_", "256000000")

import matplotlib.pyplot as plt
import pytest
from hypothesis import settings

import rewardlab as rl
from rewardlab.agents.examples import tool_use_logs

gc.set_threshold(50_000)  # each full collection walks all the objects of torch and transformers
plt.switch_backend("agg")
settings.register_profile("quick", max_examples=40, deadline=None, derandomize=True, database=None)
settings.load_profile("quick")


@pytest.fixture(scope="session")
def demo():
    return rl.demo_corpus(dialogues=24)


@pytest.fixture(scope="session")
def parts(demo):
    return demo.select(demo.ids[:14]), demo.select(demo.ids[14:18]), demo.select(demo.ids[18:])


@pytest.fixture(scope="session")
def model(parts):
    """Quick, and not good. For tests of everything but what a model learns."""
    return rl.train(*parts[:2], encoder="scratch", max_epochs=2, precision="fp32")


@pytest.fixture(scope="session")
def oracle(demo):
    """The demo's scores by a scorer that reads the planted labels."""
    worth = {"offer": 1.0, "answer": 0.8, "question": 0.1, "goodbye": 0.0, "needless repeat": -0.1}
    return rl.score(lambda rollout: [worth.get(t.kind, -1.0) for t in rollout.turns], demo, name="oracle")


@pytest.fixture(autouse=True)
def _close_figures():
    yield
    plt.close("all")


@pytest.fixture(scope="session")
def agent_logs():
    return rl.load_corpus(tool_use_logs())


@pytest.fixture(scope="session")
def trace_model(agent_logs):
    return rl.train(agent_logs, folds=3)


@pytest.fixture(scope="session")
def agent_scores(trace_model, agent_logs):
    return trace_model.score(agent_logs)


SLOW = (
    "cli/test_notebooks cli/test_policy_notebooks cli/test_released_notebooks test_release test_examples "
    "data/multiwoz/test_evaluator managers/test_learners policy/test_methods replies/ runs/ "
    "plots/test_figures "
    "reward/test_demo_learns reward/test_no_network"
).split()


def pytest_collection_modifyitems(items):
    for item in items:
        if item.nodeid.removeprefix("tests/").startswith(tuple(SLOW)):
            item.add_marker(pytest.mark.slow)
