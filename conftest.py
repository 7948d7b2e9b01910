"""The examples in docstrings take `import rewardlab as rl` as given, as the docs do."""

import pytest

import rewardlab as rl


@pytest.fixture(autouse=True)
def _rl_in_docstrings(doctest_namespace):
    doctest_namespace["rl"] = rl
