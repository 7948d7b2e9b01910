import numpy as np
import pytest
import torch

from rewardlab.policy.decoding import Context, Replies, Sampling, generate
from rewardlab.replies.estimators import follow, prefix_values, spread_values
from tests.policy.test_decoding import CONTEXTS, policy  # noqa: F401
from tests.policy.toys import CONTEXT, every_reply, reply_log_probs, tiny_policy

SAMPLING = Sampling(0.8, max_tokens=3)


def worth(text):
    return text.count("a") ** 2 - text.endswith("b") + 0.3 * len(text.split())


def exact_values(tiny, context, said):
    """The mean worth of the replies that start with each prefix, weighted by their chances."""
    replies = every_reply(tiny, 3)
    chances = reply_log_probs(tiny, replies, SAMPLING, tiny.begin([context])).sum(1).exp().detach()
    worths = torch.tensor(list(map(worth, tiny.vocabulary.decode(replies))))
    weights = [chances * (replies.ids[:, :length] == said[:length]).all(1) for length in range(len(said) + 1)]
    return [float(weight @ worths / weight.sum()) for weight in weights]


@pytest.mark.parametrize("budget", [100_000, 777])
def test_values_converge_to_the_enumerated_ones(budget):
    tiny = tiny_policy()
    replies = every_reply(tiny, 3)
    contexts = [(CONTEXT, Context("b b b"))[row % 2] for row in range(len(replies.ids))]

    def score(rows, texts):
        return np.array([worth(text) + 10 * row for row, text in zip(rows, texts, strict=True)])

    errors = []
    for completions in (20, 3000):
        values = prefix_values(tiny, tiny.begin(contexts), replies, score, SAMPLING, completions, budget)
        exact = [
            exact_values(tiny, context, ids[mask])
            for context, ids, mask in zip(contexts, *replies, strict=True)
        ]
        exact = (
            torch.tensor([[*row, *row[-1:] * (4 - len(row))] for row in exact])
            + 10 * torch.arange(len(exact))[:, None]
        )
        errors.append(float((values - exact).abs().max()))
    assert errors[1] < 0.15 < errors[0]


def test_every_kind_of_policy_completes_from_its_cache_within_the_budget(policy, monkeypatch):  # noqa: F811
    """With only the likeliest token, every completion of the greedy reply is that reply."""
    sampling, sizes, advance = Sampling(1.0, top_k=1, max_tokens=6), [], policy.advance
    replies = generate(policy, policy.begin(CONTEXTS), sampling)
    greedy = policy.vocabulary.decode(replies)
    monkeypatch.setattr(policy, "advance", lambda state, ids: sizes.append(ids.shape) or advance(state, ids))

    def score(rows, texts):
        return np.array([text == greedy[row] for row, text in zip(rows, texts, strict=True)], dtype=float)

    assert prefix_values(policy, policy.begin(CONTEXTS), replies, score, sampling, 3, 10).eq(1).all()
    assert max(rows for rows, _ in sizes) <= 10 + len(CONTEXTS)
    assert {tokens for _, tokens in sizes} == {1}


def test_completions_stop_at_the_end_token(monkeypatch):
    tiny, calls = tiny_policy(), []
    tiny.output.bias.data[tiny.vocabulary.end] = 50
    advance, replies = tiny.advance, Replies(*(part[:1] for part in every_reply(tiny, 3)))
    monkeypatch.setattr(tiny, "advance", lambda *given: calls.append(0) or advance(*given))
    prefix_values(
        tiny, tiny.begin([CONTEXT]), replies, lambda rows, _: np.zeros(len(rows)), Sampling(1.0), 5, 99
    )
    assert len(calls) == 2


def test_the_cheap_variant_by_hand():
    mask = torch.tensor([[True, True], [True, False]])
    assert spread_values(torch.tensor([1.0, 3.0]), mask).tolist() == [[0.5, 0.5], [3.0, 0.0]]


def test_the_lagged_policy_trails_but_for_its_embeddings():
    lagged, ahead = tiny_policy(seed=1), tiny_policy(seed=2)
    expected = 0.8 * lagged.output.weight + 0.2 * ahead.output.weight
    follow(lagged, ahead, 0.8)
    torch.testing.assert_close([lagged.output.weight, lagged.said.weight], [expected, ahead.said.weight])
