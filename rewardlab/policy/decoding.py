"""What a policy is, and the two things asked of any: to generate, and to give log-probabilities."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import torch
from tokenizers import Tokenizer
from torch import Tensor, nn

from rewardlab.data import chunks
from rewardlab.reward.neural.tokens import padded


class Context(NamedTuple):
    """What a reply answers: the words so far, and facts such as `hotel area` or `hotel count 2`."""

    history: str
    facts: tuple[str, ...] = ()


class State(NamedTuple):
    """A batch of encoded contexts, with the decoder's cache of the tokens read so far."""

    memory: Tensor  # (batch, places, width): what the decoder attends over
    present: Tensor  # (batch, places)
    summary: Tensor  # (batch, any width): the context as one vector
    cache: Any = None


class Decoded(NamedTuple):
    """The decoder after each token that it was given: (batch, tokens, ...)."""

    logits: Tensor
    hidden: Tensor
    state: State


class Replies(NamedTuple):
    """(batch, tokens). A reply's end token is one of its tokens; a reply cut at the limit has none."""

    ids: Tensor
    mask: Tensor


class Guided(NamedTuple):
    """A decoder's start for known replies. Only a latent policy looks at them, and pays for it, in nats."""

    state: State
    divergence: Tensor  # (batch,): what the start was told of each reply
    penalty: Tensor  # (batch,): what training adds to each reply's loss


@dataclass(frozen=True)
class Vocabulary:
    tokenizer: Tokenizer
    start: int
    end: int
    banned: Sequence[int]  # never generated: the unknown token, padding and other markers

    def ids(self, texts: Sequence[str]) -> list[list[int]]:
        encodings = self.tokenizer.encode_batch_fast(list(texts), add_special_tokens=False)
        return [encoding.ids for encoding in encodings]

    def encode(self, texts: Sequence[str], device: torch.device) -> Replies:
        return Replies(*(part.to(device) for part in padded([[*ids, self.end] for ids in self.ids(texts)])))

    def decode(self, replies: Replies) -> list[str]:
        lengths = (replies.mask & (replies.ids != self.end)).sum(1).tolist()
        return self.texts([row[:length] for row, length in zip(replies.ids.tolist(), lengths, strict=True)])

    def texts(self, rows: Sequence[Sequence[int]]) -> list[str]:
        return [text.strip() for text in self.tokenizer.decode_batch(rows, skip_special_tokens=False)]


@dataclass(frozen=True)
class Sampling:
    """A temperature of 0 is greedy."""

    temperature: float = 0.0
    top_k: int | None = None
    max_tokens: int = 60


class Policy(nn.Module):
    """An encoder and a decoder that can be stepped. `architecture` is all that rebuilds it."""

    vocabulary: Vocabulary
    architecture: dict[str, Any]

    def begin(self, contexts: Sequence[Context]) -> State:
        raise NotImplementedError

    def advance(self, state: State, tokens: Tensor) -> Decoded:
        """Read more tokens. `state` stays usable."""
        raise NotImplementedError

    def select(self, state: State, rows: Tensor) -> State:
        """Some rows of a state, repeats allowed."""
        raise NotImplementedError

    def guided(self, contexts: Sequence[Context], replies: Replies) -> Guided:
        nothing = torch.zeros(len(contexts), device=self.device)
        return Guided(self.begin(contexts), nothing, nothing)

    @property
    def device(self) -> torch.device:
        return next(self.parameters()).device


def teacher_forced(policy: Policy, state: State, replies: Replies) -> Decoded:
    """Column t predicts the reply's token t."""
    shifted = nn.functional.pad(replies.ids[:, :-1], (1, 0), value=policy.vocabulary.start)
    return policy.advance(state, shifted)


def token_log_probs(logits: Tensor, replies: Replies) -> Tensor:
    """(batch, tokens), and 0 past the end of a reply."""
    chosen = logits.log_softmax(-1).gather(-1, replies.ids.unsqueeze(-1)).squeeze(-1)
    return chosen.where(replies.mask, 0.0)


def sampling_logits(logits: Tensor, vocabulary: Vocabulary, sampling: Sampling, position: int = 0) -> Tensor:
    """The logits that sampling draws from, for the tokens from `position` on. No reply is empty."""
    barred = logits.new_zeros(logits.shape[1:])
    barred[:, list(vocabulary.banned)] = -math.inf
    if position == 0:
        barred[0, vocabulary.end] = -math.inf
    logits = logits / (sampling.temperature or 1.0) + barred
    if sampling.top_k and sampling.top_k < logits.shape[-1]:
        logits = logits.masked_fill(logits < logits.topk(sampling.top_k).values[..., -1:], -math.inf)
    return logits


def sampled_log_probs(policy: Policy, state: State, replies: Replies, sampling: Sampling) -> Tensor:
    """Each token's log-probability under the very distribution that `generate` draws from."""
    logits = teacher_forced(policy, state, replies).logits
    return token_log_probs(sampling_logits(logits, policy.vocabulary, sampling), replies)


@torch.no_grad()
def generate(policy: Policy, state: State, sampling: Sampling) -> Replies:
    """Decode a batch with its cache, dropping rows as they end."""
    vocabulary = policy.vocabulary
    size = len(state.memory)
    ids = torch.full((size, sampling.max_tokens), vocabulary.end, device=policy.device)
    rows = torch.arange(size, device=policy.device)
    last = torch.full_like(rows, vocabulary.start)
    ended = torch.zeros_like(rows, dtype=torch.bool)
    for column in range(ids.shape[1]):
        logits, _, state = policy.advance(state, last.unsqueeze(1))
        logits = sampling_logits(logits, vocabulary, sampling, column)[:, 0]
        chosen = draw(logits) if sampling.temperature else logits.argmax(-1)
        last = chosen.masked_fill(ended, vocabulary.end)
        ids[rows, column] = last
        ended = last == vocabulary.end
        if (count := int(ended.sum())) == len(rows):
            break
        if 4 * count >= len(rows):  # dropping copies the cache, so it waits until that pays
            going = (~ended).nonzero().squeeze(1)
            state = policy.select(state, going)
            rows = rows[going]
            last = last[going]
            ended = ended[going]
    return up_to_end(ids, vocabulary)


def up_to_end(ids: Tensor, vocabulary: Vocabulary) -> Replies:
    is_end = ids == vocabulary.end
    mask = is_end.cumsum(1) - is_end.long() == 0
    width = int(mask.sum(1).max())
    return Replies(ids[:, :width], mask[:, :width])


def draw(logits: Tensor) -> Tensor:
    """A sample from each row. One random number a row is several times faster than torch.multinomial."""
    cumulative = logits.softmax(-1).cumsum(-1)
    total = cumulative[..., -1:]
    return torch.searchsorted(cumulative, total * (1 - torch.rand_like(total))).squeeze(-1)


@torch.no_grad()
def reply_to(policy: Policy, contexts: Sequence[Context], sampling: Sampling, batch: int = 256) -> list[str]:
    """A reply to each context, without dropout."""
    policy.eval()
    order = sorted(range(len(contexts)), key=lambda i: len(contexts[i].history))
    texts: dict[int, str] = {}
    for rows in chunks(order, batch):
        replies = generate(policy, policy.begin([contexts[i] for i in rows]), sampling)
        texts.update(zip(rows, policy.vocabulary.decode(replies), strict=True))
    return [texts[i] for i in range(len(contexts))]
