"""Text encoders with their tokenizers: pretrained, from scratch, or frozen."""

import json
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from pickle import UnpicklingError
from typing import Any, Self

import numpy as np
import safetensors.torch
import torch
import transformers
from safetensors import SafetensorError
from tokenizers import Tokenizer, models, normalizers, pre_tokenizers
from transformers import AutoConfig, AutoModel, AutoTokenizer, BertConfig

from rewardlab.data import Floats
from rewardlab.data.multiwoz.slots import PLACEHOLDER
from rewardlab.errors import InputError, listing
from rewardlab.files.reading import read_json
from rewardlab.progress import progress_bar
from rewardlab.reward.neural.settings import SCRATCH
from rewardlab.reward.neural.tokens import batches, padded
from rewardlab.runs.devices import best_device, exact_fp32
from rewardlab.runs.weights import restored, snapshot, stored_tokenizer, stored_weights

_MAX_NEW_WORDS = 300
SCRATCH_WORDS = 8000
MARKERS = {"<pad>": 0, "<unk>": 1, "<s>": 2, "</s>": 3}
# Half-precision weights do not train, so they are widened whatever the checkpoint holds.
MODEL_OPTIONS = {"dtype": torch.float32, "trust_remote_code": False, "attn_implementation": "eager"}
_MAX_TOKENS = 256
_BATCH_TOKENS = 4096
_MAX_KEPT = 500_000  # vectors


@dataclass(frozen=True)
class Encoder:
    module: Any
    architecture: dict[str, Any]  # all that `rebuild` needs
    tokenizer: Tokenizer
    start: int | None
    separator: int


def make_encoder(
    name: str, texts: list[str], dropout: float | None, without: Collection[str] = ()
) -> Encoder:
    """An encoder ready to train, whose vocabulary has the bracketed words of `texts`, but for `without`."""
    texts = [PLACEHOLDER.sub(lambda match: "" if match[0] in without else match[0], text) for text in texts]
    with quiet_transformers():
        return _scratch(texts, dropout) if name == SCRATCH else _pretrained(name, texts, dropout)


def word_tokenizer(texts: Sequence[str], min_count: int = 1, most_words: int = SCRATCH_WORDS) -> Tokenizer:
    """Lower-case words and placeholders, after the four `MARKERS`."""
    splitter = pre_tokenizers.BertPreTokenizer()
    counts = Counter(word for text in texts for word, _ in splitter.pre_tokenize_str(text.lower()))
    common = sorted((w for w in counts if counts[w] >= min_count), key=lambda word: (-counts[word], word))
    vocabulary = {word: i for i, word in enumerate([*MARKERS, *common[:most_words]])}
    tokenizer = Tokenizer(models.WordLevel(vocabulary, unk_token="<unk>"))
    tokenizer.normalizer = normalizers.Lowercase()
    tokenizer.pre_tokenizer = splitter
    tokenizer.add_tokens(sorted({word.lower() for word in _bracketed(texts)}))
    return tokenizer


def load_pretrained(
    kind: Any, name: str, texts: Sequence[str], dropout: float | None, what: str = "encoder"
) -> tuple[Any, Any, Tokenizer]:
    """A whole model through the Auto class `kind`, its tokenizer, and a plain copy of that.

    The model and the copy also know the bracketed words of `texts`.
    """
    advice = f"Give a Hugging Face model's name or folder, or {what}='scratch', which needs no download."
    with loading(what, name, advice):
        config = _with_dropout(AutoConfig.from_pretrained(name, trust_remote_code=False), dropout)
        wrapper = AutoTokenizer.from_pretrained(name, trust_remote_code=False)
        model, info = kind.from_pretrained(name, config=config, output_loading_info=True, **MODEL_OPTIONS)
    if model.main_input_name != "input_ids":
        sort = f"a {config.model_type} model, which does not read text"
        raise InputError(f"The {what} {name!r} is {sort}. {advice}")
    unused = ("pooler", "decoder") if _has_two_stacks(model) and kind is AutoModel else ("pooler",)
    if missing := sorted(key for key in info["missing_keys"] if not key.startswith(unused)):
        raise InputError(f"The {what} {name!r} lacks weights: {listing(missing, 3)}. Use a whole checkpoint.")
    if len(wrapper) <= len(wrapper.all_special_ids):
        raise InputError(f"The {what} {name!r} has no tokenizer files. Save its tokenizer beside it.")
    tokenizer = plain_text_tokenizer(Tokenizer.from_str(wrapper.backend_tokenizer.to_str()))
    _add_words(model, tokenizer, _bracketed(texts))
    return model, wrapper, tokenizer


def architecture_of(model: Any) -> dict[str, Any]:
    return {key: value for key, value in model.config.to_dict().items() if not key.startswith("_")}


def rebuild(architecture: dict[str, Any]) -> Any:
    """An encoder of a stored shape, with weights still to be loaded."""
    return _encoder_of(from_architecture(AutoModel, architecture))


def from_architecture(kind: Any, architecture: dict[str, Any]) -> Any:
    """One of transformers' own models, through the Auto class `kind`."""
    with quiet_transformers():
        return kind.from_config(AutoConfig.for_model(**_without_code(architecture)), **MODEL_OPTIONS)


def _without_code(settings: dict[str, Any]) -> dict[str, Any]:
    """These keys can name code beside the model or on a hub. The folder may be someone else's."""
    kept = (key for key in settings if key != "auto_map" and "implementation" not in str(key))
    return {key: _without_code(value) if isinstance(value := settings[key], dict) else value for key in kept}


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
    verbosity = logging.get_verbosity()
    bars = logging.is_progress_bar_enabled()
    logging.set_verbosity_error()
    logging.disable_progress_bar()
    try:
        yield
    finally:
        logging.set_verbosity(verbosity)
        if bars:
            logging.enable_progress_bar()


@contextmanager
def loading(what: str, name: str, advice: str) -> Iterator[None]:
    """Whatever transformers makes of a missing, damaged or hostile model becomes one short error."""
    try:
        with quiet_transformers():
            yield
    except UnpicklingError:  # torch's own message advises loading it unsafely
        raise InputError(
            f"Cannot load the {what} {name!r}: its weights are damaged, or hold code, which is never run.\n"
            "Use a copy saved as safetensors."
        ) from None
    except (OSError, ValueError, RuntimeError, SafetensorError) as error:
        raise InputError(f"Cannot load the {what} {name!r}: {str(error).splitlines()[0]}\n{advice}") from None


def _bracketed(texts: Sequence[str]) -> list[str]:
    counts = Counter(match[0] for text in texts for match in PLACEHOLDER.finditer(text))
    return sorted(sorted(counts, key=lambda word: (-counts[word], word))[:_MAX_NEW_WORDS])


def _pretrained(name: str, texts: Sequence[str], dropout: float | None) -> Encoder:
    model, wrapper, tokenizer = load_pretrained(AutoModel, name, texts, dropout)
    start = _first_given(wrapper.cls_token_id, wrapper.bos_token_id)
    separator = _first_given(wrapper.sep_token_id, wrapper.eos_token_id, wrapper.pad_token_id) or 0
    model = getattr(model, "language_model", model)  # of a model that also reads images
    return Encoder(_encoder_of(model), architecture_of(model), tokenizer, start, separator)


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


def _scratch(texts: Sequence[str], dropout: float | None) -> Encoder:
    tokenizer = word_tokenizer(texts)
    shape = {"hidden_size": 64, "num_hidden_layers": 2, "num_attention_heads": 2, "intermediate_size": 128}
    config = _with_dropout(BertConfig(vocab_size=tokenizer.get_vocab_size(), **shape), dropout)
    model = AutoModel.from_config(config, **MODEL_OPTIONS)
    return Encoder(_encoder_of(model), architecture_of(model), tokenizer, MARKERS["<s>"], MARKERS["</s>"])


def _has_two_stacks(model: Any) -> bool:
    """The config cannot tell: that of a T5 encoder saved alone still builds a whole T5."""
    return hasattr(model, "encoder") and hasattr(model, "decoder")


def _encoder_of(model: Any) -> Any:
    encoder = model.encoder if _has_two_stacks(model) else model
    if getattr(encoder, "pooler", None) is not None:
        encoder.pooler = None
    return encoder


def _with_dropout(config: Any, dropout: float | None) -> Any:
    for part in (config, config.get_text_config()):
        for name, value in part.to_dict().items():
            if dropout is not None and isinstance(value, float) and ("dropout" in name or "pdrop" in name):
                setattr(part, name, float(dropout))
    return config


def _first_given(*ids: int | None) -> int | None:
    return next((candidate for candidate in ids if candidate is not None), None)


@dataclass(frozen=True)
class FrozenEncoder:
    module: Any
    architecture: dict[str, Any]
    tokenizer: Tokenizer
    _vectors: dict[str, Floats] = field(default_factory=dict)

    @classmethod
    def named(cls, name: str) -> Self:
        if name == SCRATCH:
            raise InputError("embeddings needs a pretrained encoder. Give its Hugging Face name or folder.")
        encoder = make_encoder(name, [], None)
        return cls(encoder.module.eval(), encoder.architecture, encoder.tokenizer)

    @classmethod
    def stored(cls, folder: Path) -> Self:
        architecture = read_json(folder / "encoder.json")
        module = restored(lambda: rebuild(architecture), stored_weights(folder))
        return cls(module, architecture, plain_text_tokenizer(stored_tokenizer(folder)))

    def files(self) -> dict[str, bytes]:
        return {
            "encoder.json": json.dumps(self.architecture).encode(),
            "weights.safetensors": safetensors.torch.save(snapshot(self.module)),
            "tokenizer.json": self.tokenizer.to_str().encode(),
        }

    def vector(self, text: str) -> Floats:
        """Of a text that `learn` was given."""
        return self._vectors[text]

    @torch.no_grad()
    def learn(self, texts: Iterable[str]) -> None:
        """Encode the texts that are new. A vector is the mean of the states, scaled to a length of 1."""
        if len(self._vectors) > _MAX_KEPT:
            self._vectors.clear()
        new = [text for text in dict.fromkeys(texts) if text not in self._vectors]
        limit = min(_MAX_TOKENS, position_limit(self.architecture) or _MAX_TOKENS)
        ids = [tuple(encoding.ids[:limit] or [0]) for encoding in self.tokenizer.encode_batch(new)]
        device = best_device(None)
        by_ids: dict[tuple[int, ...], Floats] = {}
        in_batches = list(batches(sorted(set(ids), key=len), _BATCH_TOKENS)) if new else []
        for batch in progress_bar(in_batches, "Encoding", unit="batch"):
            tokens, present = (tensor.to(device) for tensor in padded(batch))
            with exact_fp32():
                output = self.module.to(device)(input_ids=tokens, attention_mask=present.long())
            sums = (output.last_hidden_state * present.unsqueeze(-1)).sum(1).cpu().numpy()
            by_ids.update(zip(batch, sums / np.linalg.norm(sums, axis=1, keepdims=True), strict=True))
        self._vectors.update(zip(new, map(by_ids.__getitem__, ids), strict=True))
