"""Rewards for replies given as token probabilities, through which a policy can be trained."""

from collections.abc import Sequence
from typing import Any

import torch
from tokenizers import Tokenizer
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from rewardlab.data import Rollout
from rewardlab.errors import InputError
from rewardlab.reward.neural.network import RewardNetwork
from rewardlab.reward.neural.tokens import Reader, padded
from rewardlab.runs.devices import without_cudnn


def require_soft_input(config: Any) -> None:
    if getattr(config, "input", "ledger") == "ledger":
        raise InputError(
            "This model reads a list of what a reply says or does, so it cannot take soft tokens. "
            "Train the reward with input='memory' or input='published'."
        )


def mean_rewards(
    members: Sequence[Any], folds: Sequence[object], rollouts: Sequence[Rollout], matrices: Sequence[Tensor]
) -> Tensor:
    """By the member of each rollout's fold, or else by all. The matrices' columns are the first's tokens."""
    first = members[0].reader.tokenizer
    for matrix in matrices:
        if matrix.ndim != 2 or matrix.shape[1] != first.get_vocab_size():
            shapes = f"(length, {first.get_vocab_size()}), not {tuple(matrix.shape)}"
            raise InputError(f"probabilities must have the shape {shapes}.")
    by_member = []
    for member in members:
        tokenizer = member.reader.tokenizer
        given = matrices
        if tokenizer is not first:  # each fold has its own vocabulary
            table = torch.tensor(same_tokens(first, tokenizer), device=matrices[0].device)
            given = [m.new_zeros(len(m), tokenizer.get_vocab_size()).index_add(1, table, m) for m in matrices]
        by_member.append(last_rewards(member.network, member.reader, rollouts, given))
    shares = [[fold == i or not isinstance(fold, int) for fold in folds] for i in range(len(members))]
    used = by_member[0].new_tensor(shares)
    return (torch.stack(by_member) * used).sum(0) / used.sum(0)


def same_tokens(ours: Tokenizer, theirs: Tokenizer) -> list[int]:
    """Their id for each of ours, or that of their unknown token."""
    unknown = theirs.token_to_id(getattr(theirs.model, "unk_token", None) or "") or 0
    matches = (theirs.token_to_id(ours.id_to_token(token) or "") for token in range(ours.get_vocab_size()))
    return [unknown if token is None else token for token in matches]


def last_rewards(
    network: RewardNetwork, reader: Reader, rollouts: Sequence[Rollout], matrices: Sequence[Tensor]
) -> Tensor:
    """Each rollout's last reward, with a (length, vocabulary) matrix in place of that turn's action."""
    texts = [reader.texts(rollout) for rollout in rollouts]
    inputs = []
    done = 0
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
    with without_cudnn():  # cuDNN's GRU has no gradient in eval mode
        rewards = network.rewards(pad_sequence(sequences, batch_first=True))
    return rewards[range(len(sequences)), [len(sequence) - 1 for sequence in sequences]]
