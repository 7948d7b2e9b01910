"""Policies small enough that every reply can be listed."""

from itertools import product

import torch

from rewardlab.policy.decoding import Context, Replies, Sampling, sampled_log_probs
from rewardlab.policy.storage import new_policy
from rewardlab.reward.neural.tokens import padded

CONTEXT = Context("a b")


def tiny_policy(name="scratch", seed=0, words="a b", sharpness=3):
    torch.manual_seed(seed)
    policy = new_policy(name, [CONTEXT], [words], width=6, dropout=0.0).eval()
    policy.output.weight.data *= sharpness
    return policy


def every_reply(policy, most):
    """Those that end by themselves, and those cut at the limit."""
    end, words = policy.vocabulary.end, policy.vocabulary.ids(["a b"])[0]
    rows = [[*said, end][:most] for n in range(1, most + 1) for said in product(words, repeat=n)]
    return Replies(*padded(rows))


def reply_log_probs(policy, replies, sampling: Sampling, state=None):
    state = state or policy.begin([CONTEXT])
    return sampled_log_probs(
        policy, policy.select(state, torch.zeros(len(replies.ids)).long()), replies, sampling
    )


def gradient(value, module):
    parts = torch.autograd.grad(value, list(module.parameters()), retain_graph=True, materialize_grads=True)
    return torch.cat([part.flatten() for part in parts])


def relative_error(found, exact):
    assert exact.norm() > 1e-3
    return float((found - exact).norm() / exact.norm())
