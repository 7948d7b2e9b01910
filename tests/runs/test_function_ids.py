"""A function whose result may have changed gets another id."""

import sys
from types import ModuleType, SimpleNamespace
from typing import cast

import numpy as np
import pytest
import torch
from numpy.typing import NDArray

from rewardlab.runs.functions import function_id, is_same_function


class Hinge:
    def __init__(self, margin):
        self.margin = margin

    def __call__(self, totals):
        return self.margin - totals


def module_with(margin):
    sys.modules["my_settings"] = module = ModuleType("my_settings")
    module.margin = margin
    return module


def reading(held):
    """A function whose global `setting` is this object."""
    return eval("lambda totals: setting.margin - totals", {"setting": held, "__name__": "mine"})


@pytest.mark.parametrize(
    "make",
    [
        lambda margin: reading(torch.nn.MarginRankingLoss(margin)),
        lambda margin: reading(SimpleNamespace(margin=margin)),
        lambda margin: reading(module_with(margin)),
        lambda margin: reading(type("Settings", (), {"margin": margin})),
        Hinge,
        lambda margin: Hinge(margin).__call__,
    ],
    ids=["a torch module", "a namespace", "a module", "a class", "a callable object", "a method"],
)
def test_the_state_of_an_object_counts(make):
    assert function_id(make(0.1)) == function_id(make(0.1)) != function_id(make(5.0))


def test_an_id_that_an_earlier_format_stored_is_still_recognized():
    assert is_same_function(Hinge(0.1), "Hinge@696ce741")


Rewards = NDArray[np.float64]


def test_a_function_may_use_a_type_alias():
    def annotated(values):
        return cast(Rewards, values)

    assert function_id(annotated) == function_id(annotated) != function_id(lambda values: values)
