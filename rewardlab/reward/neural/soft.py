"""Rewards for replies given as token probabilities, through which a policy can be trained."""

from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from rewardlab.core.corpus import Rollout
from rewardlab.errors import InputError
from rewardlab.reward.neural.batching import padded
from rewardlab.reward.neural.network import RewardNetwork
from rewardlab.reward.neural.settings import Config
from rewardlab.reward.neural.tokens import Reader


def require_soft_input(config: Config) -> None:
    if config.input == "ledger":
        raise InputError(
            "The 'ledger' input lists what a reply says, so it cannot take soft tokens. "
            "Train the reward with input='memory' or input='published'."
        )


def last_rewards(
    network: RewardNetwork, reader: Reader, rollouts: Sequence[Rollout], matrices: Sequence[Tensor]
) -> Tensor:
    """Each rollout's last reward, with a (length, vocabulary) matrix in place of that turn's action."""
    size = reader.tokenizer.get_vocab_size()
    for matrix in matrices:
        if matrix.ndim != 2 or matrix.shape[1] != size:
            raise InputError(
                f"probabilities must have the shape (length, {size}), not {tuple(matrix.shape)}."
            )
    texts, inputs, done = [reader.texts(rollout) for rollout in rollouts], [], 0
    for turns, matrix in zip(texts, matrices, strict=True):
        # Row k goes in as the id -1 - k, so the layout shows which rows it kept, and where.
        inputs.append(reader.with_action(turns[-1], [-1 - k for k in range(done, done + len(matrix))]))
        done += len(matrix)
    ids, present = padded(inputs)
    soft = ids < 0
    rows = torch.cat(list(matrices))[-1 - ids[soft]]
    ids[soft] = rows.argmax(-1).cpu()
    vectors = network.encode_soft(ids, present, soft, rows.to(network.offset))

    sequences = list(vectors.unsqueeze(1))
    if network.memory is not None:
        for i, earlier in enumerate(reader.read_texts([turns[:-1] for turns in texts])):
            if earlier:
                sequences[i] = torch.cat([network.encode(*padded([t.main for t in earlier])), sequences[i]])
    with torch.backends.cudnn.flags(enabled=False):  # cuDNN's GRU has no gradient in eval mode
        rewards = network.rewards(pad_sequence(sequences, batch_first=True))
    return rewards[range(len(sequences)), [len(sequence) - 1 for sequence in sequences]]
