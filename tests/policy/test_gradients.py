"""Each estimator, as training calls it, against the exact gradient from a list of every reply."""

from dataclasses import replace
from itertools import product
from random import Random

import numpy as np
import pytest
import torch
from torch.nn import functional

import rewardlab as rl
from rewardlab.data.scorers import FunctionScorer
from rewardlab.policy import objectives, recurrent, tuning
from rewardlab.policy.decoding import Replies, Sampling, teacher_forced, token_log_probs
from rewardlab.policy.likelihood import force, likelihood_loss, measure_fit
from rewardlab.policy.settings import Settings
from rewardlab.policy.tasks import Task
from rewardlab.policy.tuning import (
    RunningStatistics,
    episode_loss,
    gumbel_term,
    leave_one_out_term,
    token_map,
)
from tests.helpers import rollout
from tests.policy.toys import every_reply, gradient, relative_error, reply_log_probs, tiny_policy


def worth(text):
    return text.count("a") - 0.7 * text.count("b") + 2


REWARD = FunctionScorer(lambda one: [worth(turn.response) for turn in one.turns])
RECORDED = [rollout(responses=["a b"])]
TASK = Task(
    RECORDED, RECORDED, RECORDED, lambda one: {"success": worth(one.turns[0].response)}, lambda *_: ()
)
CONTEXTS = TASK.contexts(RECORDED, 1)


class Fixed:
    """Statistics with a mean of 2 and a deviation of 1."""

    def standardize(self, rewards):
        return rewards - 2


def exact_gradient(policy, sampling, state=None):
    replies = every_reply(policy, sampling.max_tokens)
    chances = reply_log_probs(policy, replies, sampling, state or policy.begin(CONTEXTS)).sum(1).exp()
    return chances @ torch.tensor(list(map(worth, policy.vocabulary.decode(replies))))


def test_leave_one_out_is_unbiased_over_every_pair_of_samples():
    policy, sampling = tiny_policy(), Sampling(1.0, max_tokens=2)
    replies = every_reply(policy, 2)
    log_probs = reply_log_probs(policy, replies, sampling, policy.begin(CONTEXTS))
    rewards, expected = list(map(worth, policy.vocabulary.decode(replies))), 0
    for pair in map(list, product(range(len(rewards)), repeat=2)):
        advantages = objectives.leave_one_out_advantages([np.array([rewards[i]]) for i in pair], 0)
        loss = objectives.reinforce(log_probs[pair], torch.tensor(advantages).float().unsqueeze(1)) / 2
        expected = expected + log_probs[pair].sum().exp().detach() * loss
    assert (
        relative_error(*(gradient(v, policy) for v in (-expected, exact_gradient(policy, sampling)))) < 1e-4
    )


def test_the_leave_one_out_term_converges_to_the_exact_gradient():
    policy = tiny_policy()
    loss = leave_one_out_term(policy, TASK, Settings(samples=6000, max_tokens=3, reinforce_weight=1), REWARD)(
        [], None, Random(0)
    )
    exact = exact_gradient(policy, Sampling(1.0, max_tokens=3))
    assert relative_error(gradient(-loss, policy), gradient(exact, policy)) < 0.08


def expected_episode_loss(monkeypatch, policy, settings, reward, state):
    """The episode's loss for each reply that it could sample, weighted by that reply's chance."""
    replies, sampling = every_reply(policy, 2), Sampling(settings.word_temperature, max_tokens=2)
    total = 0
    for row, chance in enumerate(reply_log_probs(policy, replies, sampling, state).sum(1).exp().detach()):
        monkeypatch.setattr(
            tuning, "generate", lambda *_, row=row: Replies(*(part[[row]] for part in replies))
        )
        total = total + chance * episode_loss(policy, TASK, RECORDED[0], settings, reward, Fixed())
    return total


@pytest.mark.parametrize("reward", [None, REWARD], ids=["success", "learned"])
def test_word_level_episodes_give_the_exact_gradient_at_their_temperature(reward, monkeypatch):
    policy, settings = tiny_policy(), Settings(max_tokens=2, word_temperature=0.5, episode_gamma=1)
    loss = expected_episode_loss(monkeypatch, policy, settings, reward, policy.begin(CONTEXTS))
    exact = exact_gradient(policy, Sampling(0.5, max_tokens=2))
    assert relative_error(gradient(-loss, policy), gradient(exact, policy)) < 1e-4


def test_latent_episodes_give_the_exact_gradient_and_leave_the_decoder_alone(monkeypatch):
    monkeypatch.setattr(recurrent, "VARIABLES", 2)
    monkeypatch.setattr(recurrent, "VALUES", 2)
    policy, settings = tiny_policy("latent"), Settings(max_tokens=2, word_temperature=0.3, episode_gamma=1)
    policy.meanings.data *= 5
    log_probs, exact, loss = policy.action_logits(CONTEXTS)[0].log_softmax(-1), 0, 0
    for action in map(torch.tensor, product(range(2), repeat=2)):
        chance, state = (
            log_probs[[0, 1], action].sum().exp(),
            policy.acting(functional.one_hot(action, 2)[None]),
        )
        exact = exact + chance * exact_gradient(policy, Sampling(0.3, max_tokens=2), state).detach()
        monkeypatch.setattr(tuning, "draw", lambda _, action=action: action[None])
        loss = loss + chance.detach() * expected_episode_loss(monkeypatch, policy, settings, None, state)
    assert relative_error(gradient(-loss, policy), gradient(exact, policy)) < 1e-3
    assert not gradient(loss, policy.decoder).any()


def test_weighted_likelihood_is_the_policy_gradient_on_the_policys_own_replies():
    policy, sampling = tiny_policy(), Sampling(1.0, max_tokens=3)
    replies = every_reply(policy, 3)
    log_probs = reply_log_probs(policy, replies, sampling, policy.begin(CONTEXTS))
    weights = log_probs.sum(1).exp().detach() * torch.tensor(
        list(map(worth, policy.vocabulary.decode(replies)))
    )
    loss = objectives.weighted_likelihood(log_probs, weights, 4)
    assert (
        relative_error(gradient(-4 * loss, policy), gradient(exact_gradient(policy, sampling), policy)) < 1e-4
    )


def test_each_weight_goes_to_its_own_reply():
    policy, two = tiny_policy(), [rollout(responses=["a", "b b a"])]
    examples = TASK.examples(two, 1)
    both = likelihood_loss(policy, force(policy, examples, [0, 1]), 1, torch.tensor([0.0, 2.0]))
    assert both.item() == pytest.approx(
        likelihood_loss(policy, force(policy, examples, [1]), 1).item(), rel=1e-5
    )


def test_straight_through_samples_truly_and_points_along_the_exact_gradient():
    """It is biased in length, so only its direction is held to the exact one."""
    torch.manual_seed(0)
    logits, values = torch.tensor([0.5, -0.3, 0.1], requires_grad=True), torch.tensor([1.0, -2.0, 0.3])
    sample = objectives.straight_through(logits.expand(40_000, 3))
    assert sample.mean(0).tolist() == pytest.approx(logits.softmax(0).tolist(), abs=0.01)
    found, exact = (
        torch.autograd.grad(shares @ values, logits)[0] for shares in (sample.mean(0), logits.softmax(0))
    )
    assert functional.cosine_similarity(found, exact, dim=0) > 0.99


def test_the_gumbel_term_follows_the_exact_gradient_through_a_frozen_reward():
    said = [
        rollout(f"d{d}", text, [text], success=float(text == "a"))
        for d in range(10)
        for text in ("a", "b", "c")
    ]
    options = {"encoder": "scratch", "input": "memory", "head": "signed", "damage": 0, "precision": "fp32"}
    reward = rl.train(rl.Corpus.from_rollouts(said), max_epochs=4, **options)
    policy, task = tiny_policy(words="a b c", sharpness=1), replace(TASK, train=said[:1])
    rows = [0] * 3000
    forced = force(policy, task.examples(task.train, 1), rows)
    loss = gumbel_term(policy, task, Settings(gumbel_weight=1), reward)(rows, forced, Random(0))
    chances = forced.step.logits[0, 0, policy.vocabulary.ids(["a b c"])[0]].softmax(0)
    exact = chances @ torch.tensor(np.concatenate(reward.rewards(said[:3]))).float()
    assert -loss.item() == pytest.approx(exact.item(), abs=0.1)
    assert functional.cosine_similarity(gradient(-loss, policy), gradient(exact, policy), dim=0) > 0.8
    assert not any(weight.requires_grad for weight in reward.members[0].network.parameters())


def test_a_placeholder_that_the_reward_never_saw_is_an_unknown_token_and_other_tokens_are_refused():
    said = [
        rollout(f"d{d}", text, [text], success=float(text == "a"))
        for d in range(6)
        for text in ("a", "b [x]")
    ]
    reward = rl.train(rl.Corpus.from_rollouts(said), max_epochs=1, encoder="scratch", input="memory")
    vocabulary, theirs = tiny_policy(words="a [x] [open] a-b").vocabulary, reward.reader.tokenizer
    task = replace(TASK, train=[rollout(responses=["a [x] [open] a-b"])])
    table = token_map(vocabulary, reward, task)[vocabulary.ids(["a [x] [open]"])[0]]
    assert list(map(theirs.id_to_token, table)) == ["a", "[x]", "<unk>"]
    vocabulary.tokenizer.add_tokens(["a-b"])
    with pytest.raises(rl.InputError, match="the policy's own tokens"):
        token_map(vocabulary, reward, task)


def test_returns_over_tokens_by_hand():
    mask = torch.tensor([[True, True], [True, False]])
    assert objectives.token_returns(np.array([1.0, 4.0]), mask, 0.5).tolist() == [[1.5, 3.0], [4.0, 0.0]]


def test_the_kl_divergence_by_hand():
    first = torch.tensor([[[0.0, 0.0], [50.0, -50.0], [50.0, -50.0]]]).log_softmax(-1)
    second = torch.tensor([[[0.5, 0.5], [0.5, 0.5], [0.25, 0.75]]]).log()
    assert objectives.kl_divergence(first, second).item() == pytest.approx(np.log(8))


def test_a_latent_policys_perplexity_is_the_variational_bound_over_every_action(monkeypatch):
    monkeypatch.setattr(recurrent, "VARIABLES", 1)
    monkeypatch.setattr(recurrent, "VALUES", 3)
    policy = tiny_policy("latent").requires_grad_(False)
    policy.meanings.data *= 5
    replies = policy.vocabulary.encode(["a b"] * 3, policy.device)
    prior = policy.action_logits(CONTEXTS)[0, 0].log_softmax(0)
    step = teacher_forced(policy, policy.acting(torch.eye(3)[:, None]), replies)
    likelihood = token_log_probs(step.logits, replies).sum(1)
    exact = (-(prior + likelihood).logsumexp(0) / 3).exp().item()
    examples = TASK.examples(RECORDED * 4000, 1)

    policy.evidence.weight[:] = likelihood / 3  # Bayes' rule, so the bound is tight
    assert measure_fit(policy, examples)["perplexity"] == pytest.approx(exact, rel=0.01)
    policy.evidence.weight[:] = -likelihood / 3
    assert measure_fit(policy, examples)["perplexity"] > 1.05 * exact


def test_signed_returns_give_positive_weights_in_the_same_order():
    weights = objectives.likelihood_weights(np.array([-3.0, 0.5, -1.0]))
    assert (weights.min() > 0, weights.argsort().tolist(), weights.mean()) == (
        True,
        [0, 2, 1],
        pytest.approx(1),
    )


def test_the_baseline_warms_up_and_leaves_out_the_current_episode():
    statistics = RunningStatistics()
    assert [statistics.standardize(np.ones(1)) for _ in range(30)] == [None] * 30
    for _ in range(10):
        statistics.standardize(np.zeros(1))
    assert statistics.standardize(np.array([5.0])) == pytest.approx((5 - 0.75) / np.sqrt(0.75 * 0.25))
