"""Any Hugging Face sequence-to-sequence model as a policy."""

import copy
import inspect
from collections.abc import Sequence
from typing import Any

from torch import Tensor
from transformers import AutoModelForSeq2SeqLM
from transformers.modeling_outputs import BaseModelOutput

from rewardlab.policy.decoding import Context, Decoded, Policy, State, Vocabulary
from rewardlab.reward.neural import encoders
from rewardlab.reward.neural.tokens import padded

_MAX_TOKENS = 512


class PretrainedPolicy(Policy):
    """It reads the history and then the facts, as text. The oldest words are cut first."""

    def __init__(self, model: Any, vocabulary: Vocabulary) -> None:
        super().__init__()
        self.model = model
        self.vocabulary = vocabulary
        self.architecture = {"kind": "pretrained", "config": encoders.architecture_of(model)}
        self.limit = min(encoders.position_limit(self.architecture["config"]) or _MAX_TOKENS, _MAX_TOKENS)
        # transformers 5 is renaming it, model by model.
        is_renamed = "cache" in inspect.signature(model.forward).parameters
        self.cache_keyword = "cache" if is_renamed else "past_key_values"

    @classmethod
    def named(cls, name: str, texts: Sequence[str]) -> "PretrainedPolicy":
        with encoders.quiet_transformers():
            kind = AutoModelForSeq2SeqLM
            model, wrapper, tokenizer = encoders.load_pretrained(kind, name, texts, None, "policy")
        start = model.generation_config.decoder_start_token_id
        end = wrapper.eos_token_id
        spare = range(tokenizer.get_vocab_size(), model.get_output_embeddings().weight.shape[0])
        banned = sorted({*wrapper.all_special_ids, *spare} - {end})
        return cls(model, Vocabulary(tokenizer, start, end, banned))

    @classmethod
    def rebuilt(cls, vocabulary: Vocabulary, config: dict[str, Any]) -> "PretrainedPolicy":
        return cls(encoders.from_architecture(AutoModelForSeq2SeqLM, config), vocabulary)

    def begin(self, contexts: Sequence[Context]) -> State:
        texts = self.vocabulary.ids([f"{one.history} ; {', '.join(one.facts)}" for one in contexts])
        rows = [[*ids[1 - self.limit :], self.vocabulary.end] for ids in texts]
        ids, present = (part.to(self.device) for part in padded(rows))
        memory = self.model.get_encoder()(input_ids=ids, attention_mask=present.long()).last_hidden_state
        return State(memory, present, (memory * present.unsqueeze(-1)).sum(1) / present.sum(1, keepdim=True))

    def advance(self, state: State, tokens: Tensor) -> Decoded:
        output = self.model(
            encoder_outputs=BaseModelOutput(state.memory),
            attention_mask=state.present.long(),
            decoder_input_ids=tokens,
            use_cache=True,
            output_hidden_states=True,
            **{self.cache_keyword: _detached(state.cache)},
        )
        cache = output["cache" if "cache" in output else "past_key_values"]
        return Decoded(output.logits, output.decoder_hidden_states[-1], state._replace(cache=cache))

    def select(self, state: State, rows: Tensor) -> State:
        if (cache := _detached(state.cache)) is not None:
            cache.batch_select_indices(rows)
        return State(state.memory[rows], state.present[rows], state.summary[rows], cache)


def _detached(cache: Any) -> Any:
    """A cache of its own over the same tensors. transformers replaces those, and never writes into them."""
    if cache is None:
        return None
    layers = [*cache.self_attention_cache.layers, *cache.cross_attention_cache.layers]
    return copy.deepcopy(cache, {id(part): part for layer in layers for part in (layer.keys, layer.values)})
