"""Small recurrent policies that train from scratch on a CPU: over words, over latent actions, and alone."""

from collections.abc import Sequence
from itertools import accumulate
from typing import Self

import torch
from tokenizers import decoders
from torch import Tensor, nn
from torch.nn import functional

from rewardlab.errors import InputError
from rewardlab.policy.decoding import Context, Decoded, Guided, Policy, Replies, State, Vocabulary
from rewardlab.policy.objectives import kl_divergence
from rewardlab.reward.neural.encoders import MARKERS, SCRATCH_WORDS, word_tokenizer
from rewardlab.reward.neural.tokens import padded

EMBEDDING = 100
# Of a latent action.
VARIABLES = 10
VALUES = 20
# The divergence pulls the posterior only weakly, or the action would soon say nothing of the reply.
_POSTERIOR_WEIGHT = 0.1
_PRIOR_WEIGHT = 0.3
_MAX_HISTORY = 100  # tokens; the newest are kept


def word_vocabulary(texts: Sequence[str], min_count: int, most_words: int = SCRATCH_WORDS) -> Vocabulary:
    tokenizer = word_tokenizer(texts, min_count, most_words)
    joins = (decoders.Replace(f" {mark} ", mark) for mark in "'’-")
    tokenizer.decoder = decoders.Sequence([decoders.WordPiece(), decoders.Fuse(), *joins])
    banned = [token for name, token in MARKERS.items() if name != "</s>"]
    return Vocabulary(tokenizer, MARKERS["<s>"], MARKERS["</s>"], banned)


class _Recurrent(Policy):
    """Its cache is a few tensors, each with the batch first."""

    def select(self, state: State, rows: Tensor) -> State:
        memory, present, summary, *cache = (part.index_select(0, rows) for part in (*state[:3], *state.cache))
        return State(memory, present, summary, cache)

    def train(self, mode: bool = True) -> Self:
        super().train(mode)
        for layer in self.children():
            if isinstance(layer, nn.RNNBase):
                layer.train()  # it has no dropout, and cuDNN gives no gradient in eval mode
        return self


class WordPolicy(_Recurrent):
    """A bi-GRU reads the history, and an LSTM that attends over it writes the reply."""

    kind = "words"

    def __init__(self, vocabulary: Vocabulary, facts: Sequence[str], width: int, dropout: float) -> None:
        super().__init__()
        if width % 2:
            raise InputError(f"width must be even, not {width}.")
        self.vocabulary = vocabulary
        self.facts = {fact: i for i, fact in enumerate(facts)}
        self.architecture = {"kind": self.kind, "facts": list(facts), "width": width, "dropout": dropout}
        size = vocabulary.tokenizer.get_vocab_size()
        self.dropout = nn.Dropout(dropout)
        self.heard = nn.Embedding(size, EMBEDDING)
        self.said = nn.Embedding(size, EMBEDDING)
        self.forwards, self.backwards = (nn.GRU(EMBEDDING, width // 2, batch_first=True) for _ in range(2))
        self.salience = nn.Linear(width, 1)
        self.known = nn.EmbeddingBag(max(len(facts), 1), width, mode="sum")
        nn.init.normal_(self.known.weight, std=0.2)
        self.combine = nn.Linear(2 * width, width)
        self.cue = nn.Linear(width, EMBEDDING)
        self.decoder = nn.LSTM(2 * EMBEDDING, width, batch_first=True)
        self.query = nn.Linear(width, width, bias=False)
        self.mix = nn.Linear(2 * width, width)
        self.output = nn.Linear(width, size)

    def begin(self, contexts: Sequence[Context]) -> State:
        return self._decoding(*self._encode(contexts))

    def advance(self, state: State, tokens: Tensor) -> Decoded:
        cue, *past = state.cache
        inputs = torch.cat([self.dropout(self.said(tokens)), cue.expand(-1, tokens.shape[1], -1)], -1)
        states, past = self.decoder(inputs, [part.transpose(0, 1) for part in past])
        scores = (self.query(states) @ state.memory.mT).masked_fill(~state.present.unsqueeze(1), -torch.inf)
        hidden = self.mix(torch.cat([states, scores.softmax(-1) @ state.memory], -1)).tanh()
        cache = (cue, *(part.transpose(0, 1) for part in past))
        return Decoded(self.output(self.dropout(hidden)), hidden, state._replace(cache=cache))

    def _encode(self, contexts: Sequence[Context]) -> tuple[Tensor, Tensor, Tensor]:
        """The history's states, where they are real, and the whole context as one vector."""
        histories = self.vocabulary.ids([context.history for context in contexts])
        rows = [[*ids[-_MAX_HISTORY:], self.vocabulary.end] for ids in histories]
        ids, present = (part.to(self.device) for part in padded(rows))
        words = self.dropout(self.heard(ids))
        # Each row is reversed within its own length, which is much faster than a packed sequence.
        mirror = (present.sum(1, keepdim=True) - 1 - torch.arange(ids.shape[1], device=self.device)).abs()
        mirror = mirror.unsqueeze(-1)
        backwards = self.backwards(words.take_along_dim(mirror, 1))[0].take_along_dim(mirror, 1)
        states = torch.cat([self.forwards(words)[0], backwards], -1)
        weights = self.salience(states).masked_fill(~present.unsqueeze(-1), -torch.inf).softmax(1)

        known = [[self.facts[fact] for fact in context.facts if fact in self.facts] for context in contexts]
        starts = [0, *accumulate(map(len, known[:-1]))]
        facts = self.known(ids.new_tensor([i for row in known for i in row]), ids.new_tensor(starts))
        both = torch.cat([(weights * states).sum(1), facts], -1)
        return states, present, self.combine(self.dropout(both)).tanh()

    def _decoding(self, memory: Tensor, present: Tensor, summary: Tensor) -> State:
        first = summary.unsqueeze(1)
        return State(memory, present, summary, (self.cue(first), first, torch.zeros_like(first)))


class LatentPolicy(WordPolicy):
    """LaRL (Zhao, Xie and Eskenazi, 2019): the decoder sees the context only through a latent action.

    In training the action comes from a posterior that also sees the reply. Drawn from the context alone,
    it would leave the choice among a context's replies to the decoder, which REINFORCE does not change.
    """

    kind = "latent"

    def __init__(self, vocabulary: Vocabulary, facts: Sequence[str], width: int, dropout: float) -> None:
        super().__init__(vocabulary, facts, width, dropout)
        self.actor = nn.Linear(width, VARIABLES * VALUES)
        self.meanings = nn.Parameter(torch.randn(VARIABLES, VALUES, width) / VARIABLES**0.5)
        # What each word of a reply adds to the posterior's logits.
        self.evidence = nn.Embedding(self.output.out_features, VARIABLES * VALUES)
        nn.init.normal_(self.evidence.weight, std=0.3)

    def action_logits(self, contexts: Sequence[Context]) -> Tensor:
        """π(z|c): (batch, variables, values)."""
        logits: Tensor = self.actor(self._encode(contexts)[2])
        return logits.view(-1, VARIABLES, VALUES)

    def acting(self, action: Tensor) -> State:
        """The decoder's start, from a one-hot or relaxed action."""
        memory = torch.einsum("bmk,mkw->bmw", action.to(self.meanings), self.meanings)
        return self._decoding(memory, torch.ones_like(memory[..., 0], dtype=torch.bool), memory.sum(1).tanh())

    def begin(self, contexts: Sequence[Context]) -> State:
        """From the likeliest action."""
        logits = self.action_logits(contexts)
        return self.acting(functional.one_hot(logits.argmax(-1), VALUES))._replace(summary=logits.flatten(1))

    def guided(self, contexts: Sequence[Context], replies: Replies) -> Guided:
        """From a sample of q(z|c, reply), which is relaxed in training."""
        logits = self.action_logits(contexts)
        evidence = (self.evidence(replies.ids) * replies.mask.unsqueeze(-1)).sum(1).view_as(logits)
        prior = logits.log_softmax(-1)
        posterior = (logits + evidence).log_softmax(-1)
        state = self.acting(functional.gumbel_softmax(posterior, hard=not self.training))
        # The action alone must predict the reply's words (Zhao, Zhao and Eskenazi, 2017).
        words = self.output(state.summary).log_softmax(-1).gather(1, replies.ids) * replies.mask
        divergence = kl_divergence(posterior, prior.detach())
        penalty = _POSTERIOR_WEIGHT * divergence + _PRIOR_WEIGHT * kl_divergence(posterior.detach(), prior)
        return Guided(state._replace(summary=logits.flatten(1)), divergence, penalty - words.sum(1))


class LanguageModel(_Recurrent):
    """An LSTM that ignores its context: SeqGAN's generator, and its oracle."""

    def __init__(self, vocabulary: Vocabulary, width: int) -> None:
        super().__init__()
        self.vocabulary = vocabulary
        self.architecture = {"kind": "language", "width": width}
        size = vocabulary.tokenizer.get_vocab_size()
        self.said = nn.Embedding(size, width)
        self.decoder = nn.LSTM(width, width, batch_first=True)
        self.output = nn.Linear(width, size)

    def begin(self, contexts: Sequence[Context]) -> State:
        blank = torch.zeros(len(contexts), 1, self.decoder.hidden_size, device=self.device)
        return State(blank[:, :0], blank[:, :0, 0].bool(), blank[:, 0], (blank, blank))

    def advance(self, state: State, tokens: Tensor) -> Decoded:
        hidden, past = self.decoder(self.said(tokens), [part.transpose(0, 1) for part in state.cache])
        cache = [part.transpose(0, 1) for part in past]
        return Decoded(self.output(hidden), hidden, state._replace(cache=cache))
