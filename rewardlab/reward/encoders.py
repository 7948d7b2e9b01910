"""Pretrained and from-scratch text encoders, with their tokenizers."""

from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import torch
import transformers
from tokenizers import Tokenizer, models, normalizers, pre_tokenizers
from transformers import AutoConfig, AutoModel, AutoTokenizer, BertConfig

from rewardlab.errors import InputError, listing
from rewardlab.reward.config import SCRATCH
from rewardlab.slots import PLACEHOLDER

_MOST_NEW_WORDS = 300
_SCRATCH_VOCABULARY = 8000


@dataclass(frozen=True)
class Encoder:
    module: Any
    architecture: dict[str, Any]  # all that `rebuild` needs
    tokenizer: Tokenizer
    start: int | None
    separator: int


def make_encoder(name: str, texts: Sequence[str], dropout: float | None) -> Encoder:
    """An encoder ready to train, whose vocabulary has the bracketed words of `texts`."""
    counts = Counter(found[0] for text in texts for found in PLACEHOLDER.finditer(text))
    bracketed = sorted(sorted(counts, key=lambda word: (-counts[word], word))[:_MOST_NEW_WORDS])
    with quiet_transformers():
        if name == SCRATCH:
            return _scratch(texts, bracketed, dropout)
        return _pretrained(name, bracketed, dropout)


def rebuild(architecture: dict[str, Any]) -> Any:
    """An encoder of a stored shape, with weights still to be loaded."""
    with quiet_transformers():
        config = AutoConfig.for_model(**architecture)
        return _encoder_of(AutoModel.from_config(config, **_model_options(config)))


def position_limit(architecture: dict[str, Any]) -> int | None:
    """The longest input. RoBERTa and its kin keep their first two positions for padding."""
    limit = architecture.get("max_position_embeddings") or architecture.get("n_positions")
    if not limit or limit < 0:
        return None
    return int(limit - 2 if limit % 8 == 2 else limit)


def plain_text_tokenizer(tokenizer: Tokenizer) -> Tokenizer:
    """No cutting or padding of its own, and `[SEP]` typed by a user stays text."""
    tokenizer.no_truncation()
    tokenizer.no_padding()
    tokenizer.encode_special_tokens = True
    return tokenizer


@contextmanager
def quiet_transformers() -> Iterator[None]:
    """Loading reports list every unused weight. The missing ones are checked here instead."""
    logging = transformers.utils.logging
    verbosity, bars = logging.get_verbosity(), logging.is_progress_bar_enabled()
    logging.set_verbosity_error()
    logging.disable_progress_bar()
    try:
        yield
    finally:
        logging.set_verbosity(verbosity)
        if bars:
            logging.enable_progress_bar()


def _pretrained(name: str, bracketed: list[str], dropout: float | None) -> Encoder:
    try:
        config = _with_dropout(AutoConfig.from_pretrained(name, trust_remote_code=False), dropout)
        wrapper = AutoTokenizer.from_pretrained(name, trust_remote_code=False)
        model, info = AutoModel.from_pretrained(
            name, config=config, output_loading_info=True, **_model_options(config)
        )
    except (OSError, ValueError, RuntimeError) as error:
        raise InputError(
            f"Cannot load the encoder {name!r}: {str(error).splitlines()[0]}\nGive a Hugging Face "
            "model's name or folder, or encoder='scratch', which needs no download."
        ) from None
    unused = ("pooler", "decoder") if config.is_encoder_decoder else ("pooler",)
    if missing := sorted(key for key in info["missing_keys"] if not key.startswith(unused)):
        raise InputError(
            f"The encoder {name!r} lacks weights: {listing(missing, 3)}. Use a whole checkpoint."
        )
    if len(wrapper) <= len(wrapper.all_special_ids):
        raise InputError(f"The encoder {name!r} has no tokenizer files. Save its tokenizer beside it.")

    tokenizer = plain_text_tokenizer(Tokenizer.from_str(wrapper.backend_tokenizer.to_str()))
    _add_words(model, tokenizer, bracketed)
    start = _first_given(wrapper.cls_token_id, wrapper.bos_token_id)
    separator = _first_given(wrapper.sep_token_id, wrapper.eos_token_id, wrapper.pad_token_id) or 0
    return Encoder(_encoder_of(model), _architecture(model), tokenizer, start, separator)


def _add_words(model: Any, tokenizer: Tokenizer, words: list[str]) -> None:
    """Each new word starts as the mean of its old pieces, so `[hotel_phone]` is near "phone"."""
    words = [word for word in words if tokenizer.token_to_id(word) is None]
    spelled = [tokenizer.encode(word[1:-1].replace("_", " "), add_special_tokens=False).ids for word in words]
    tokenizer.add_tokens(words)
    if tokenizer.get_vocab_size() > model.get_input_embeddings().num_embeddings:
        model.resize_token_embeddings(tokenizer.get_vocab_size(), mean_resizing=False)
    table = model.get_input_embeddings().weight.data
    for word, pieces in zip(words, spelled, strict=True):
        if pieces:
            table[tokenizer.token_to_id(word)] = table[pieces].mean(0)


def _scratch(texts: Sequence[str], bracketed: list[str], dropout: float | None) -> Encoder:
    normalizer, splitter = normalizers.Lowercase(), pre_tokenizers.BertPreTokenizer()
    counts = Counter(word for text in texts for word, _ in splitter.pre_tokenize_str(text.lower()))
    common = sorted(counts, key=lambda word: (-counts[word], word))[:_SCRATCH_VOCABULARY]
    vocabulary = {word: i for i, word in enumerate(["<pad>", "<unk>", "<s>", "</s>", *common])}
    tokenizer = Tokenizer(models.WordLevel(vocabulary, unk_token="<unk>"))
    tokenizer.normalizer, tokenizer.pre_tokenizer = normalizer, splitter
    tokenizer.add_tokens(sorted({word.lower() for word in bracketed}))
    shape = {"hidden_size": 64, "num_hidden_layers": 2, "num_attention_heads": 2, "intermediate_size": 128}
    config = _with_dropout(BertConfig(vocab_size=tokenizer.get_vocab_size(), **shape), dropout)
    model = AutoModel.from_config(config, **_model_options(config))
    return Encoder(_encoder_of(model), _architecture(model), tokenizer, vocabulary["<s>"], vocabulary["</s>"])


def _model_options(config: Any) -> dict[str, Any]:
    # Half-precision weights do not train, so they are widened whatever the checkpoint holds.
    return {"dtype": torch.float32, "trust_remote_code": False, "attn_implementation": "eager"}


def _encoder_of(model: Any) -> Any:
    encoder = model.get_encoder() if model.config.is_encoder_decoder else model
    if getattr(encoder, "pooler", None) is not None:
        encoder.pooler = None
    return encoder


def _architecture(model: Any) -> dict[str, Any]:
    return {key: value for key, value in model.config.to_dict().items() if not key.startswith("_")}


def _with_dropout(config: Any, dropout: float | None) -> Any:
    for name, value in config.to_dict().items():
        if dropout is not None and isinstance(value, float) and ("dropout" in name or "pdrop" in name):
            setattr(config, name, float(dropout))
    return config


def _first_given(*ids: int | None) -> int | None:
    return next((one for one in ids if one is not None), None)
