import math
from functools import partial

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from rewardlab import InputError
from rewardlab.losses import listmle, listnet, pairwise, pointwise

T = torch.tensor
RANKING = {"listnet": listnet, "listmle": listmle, "pairwise": pairwise}
ALL = RANKING | {
    "listnet power": partial(listnet, power=2),
    "listmle power": partial(listmle, power=1),
    "pointwise": pointwise,
}
every_loss = pytest.mark.parametrize("loss", ALL.values(), ids=ALL)


def softplus(x):
    return math.log1p(math.exp(x))


@pytest.mark.parametrize(
    ("loss", "totals", "labels", "expected"),
    [
        (listmle, [1.5, 0.3], [2, 1], 0.2633),
        (partial(listmle, temperature=2), [1.5, 0.3], [2, 1], softplus(-0.6)),
        (partial(listmle, power=1), [3, 2, 1], [2, 1, 0], -math.log(3 / 6) - math.log(2 / 3)),
        (partial(listmle, power=1), [3, 2, 1], [1, 1, 0], -math.log(3 / 4) - math.log(2 / 3)),
        (listnet, [1.5, 0.3], [2, 1], 2 / 3 * softplus(-1.2) + 1 / 3 * softplus(1.2)),
        (partial(listnet, power=2), [3, 1], [3, 1], -0.75 * math.log(0.9) - 0.25 * math.log(0.1)),
        (pairwise, [1, 0, 0], [3, 1, 0], (5 * softplus(-1) + softplus(0)) / 6),
        (listmle, [1.5, 0.3], [0.51, 0.5], softplus(-1.2)),  # the smallest gap counts in full
        (listnet, [1.5, 0.3], [0.3, 0.1], 0.75 * softplus(-1.2) + 0.25 * softplus(1.2)),
        (pairwise, [1, 0, 0], [0.3, 0.1, 0], (5 * softplus(-1) + softplus(0)) / 6),
        (pointwise, [1, 3], [0, 1], 2.5),
        (partial(pointwise, binary=True), [0, 2], [1, 0], (softplus(0) + softplus(2)) / 2),
    ],
)
@pytest.mark.parametrize("padding", [0, 7])
def test_values_worked_by_hand_at_any_padding(loss, totals, labels, expected, padding):
    mask = T([True] * len(totals) + [False] * padding)
    totals = T(totals + [math.nan] * padding, dtype=torch.float32, requires_grad=True)
    value = loss(totals, T(labels + [-9] * padding), mask)
    value.backward()
    assert value.item() == pytest.approx(expected, abs=1e-4)
    assert totals.grad.isfinite().all()
    assert not totals.grad[~mask].any()


@pytest.mark.parametrize("loss", RANKING.values(), ids=RANKING)
def test_a_gap_of_100_the_wrong_way_costs_100(loss):
    totals = T([0.0, 100.0], requires_grad=True)
    value = loss(totals, T([1, 0]))
    value.backward()
    assert value.item() == pytest.approx(100)
    assert totals.grad.tolist() == pytest.approx([-1, 1])


@every_loss
@given(
    items=st.lists(st.tuples(st.floats(0.125, 9), st.integers(0, 2), st.booleans()), min_size=1, max_size=6),
    rng=st.randoms(),
)
def test_order_never_matters_and_all_is_finite(loss, items, rng):
    values = []
    for order in (items, rng.sample(items, len(items))):
        totals, labels, mask = map(T, zip(*order, strict=True))
        values.append(loss(totals.requires_grad_(), labels, mask))
        values[-1].backward()
        assert totals.grad.isfinite().all()
    assert values[0].item() == pytest.approx(values[1].item(), abs=1e-4)


@pytest.mark.parametrize("loss", [listmle, pairwise])
@pytest.mark.parametrize("labels", [[1, 1, 1], [0, 0, 0], [2]])
def test_ties_contribute_nothing(loss, labels):
    assert loss(torch.arange(len(labels)).float(), T(labels)) == 0


@every_loss
def test_leading_dimensions_are_lists(loss):
    torch.manual_seed(0)
    totals, labels = torch.rand(2, 3, 4), torch.randint(3, (2, 3, 4))
    each = T([[loss(totals[i, j], labels[i, j]) for j in range(3)] for i in range(2)])
    assert torch.allclose(loss(totals, labels, reduction="none"), each)
    assert torch.allclose(loss(totals, labels), each.mean())


def test_what_a_loss_cannot_take_is_named():
    with pytest.raises(InputError, match="negative labels"):
        listnet(T([1.0, 2.0]), T([-1, 1]))
    with pytest.raises(InputError, match="power transform"):
        listmle(T([-1.0, 2.0]), T([0, 1]), power=1)
    with pytest.raises(InputError, match="one shape"):
        pairwise(T([1.0, 2.0]), T([[0, 1]]))
