from collections import Counter

import pytest
import torch
import transformers as hf

from rewardlab.policy.decoding import Context, Sampling, generate, reply_to, teacher_forced
from rewardlab.policy.storage import POLICIES, load_policy, new_policy
from tests.helpers import tiny_tokenizer
from tests.policy.toys import CONTEXT, every_reply, reply_log_probs, tiny_policy
from tests.reward.neural.test_encoders import BART

CONTEXTS = [Context("a b c d e", ("x",)), Context("b"), Context("e d", ("x", "y")), Context("")]
MARKERS = {"eos_token_id": 0, "pad_token_id": 1, "decoder_start_token_id": 1}
MODELS = {
    "bart": lambda n: hf.BartForConditionalGeneration(
        hf.BartConfig(vocab_size=n, d_model=16, init_std=0.5, forced_eos_token_id=None, **BART, **MARKERS)
    ),
    "t5": lambda n: hf.T5ForConditionalGeneration(
        hf.T5Config(vocab_size=n + 3, d_model=16, d_kv=8, d_ff=16, num_layers=1, num_heads=2, **MARKERS)
    ),
}


@pytest.fixture(params=["scratch", "latent", *MODELS])
def policy(request, tmp_path):
    torch.manual_seed(1)
    if (name := request.param) in MODELS:
        tokenizer = tiny_tokenizer(["a b c d e x y ; ,"], pad_token="<pad>")
        for part in (tokenizer, MODELS[name](len(tokenizer))):
            part.save_pretrained(name := str(tmp_path / "model"))
    return new_policy(name, CONTEXTS, ["a [phone] b"], width=8, dropout=0.3).eval()


def test_cached_batched_decoding_equals_reading_each_prefix_alone(policy):
    torch.manual_seed(0)
    sampling, vocabulary = Sampling(1.0, top_k=2, max_tokens=8), policy.vocabulary
    replies = generate(policy, policy.begin(CONTEXTS * 6), sampling)
    for context, ids, mask in zip(CONTEXTS * 6, *replies, strict=True):
        said = ids[mask].tolist()
        for position, token in enumerate(said):
            prefix = torch.tensor([[vocabulary.start, *said[:position]]])
            logits = policy.advance(policy.begin([context]), prefix).logits[0, -1].detach()
            logits[[*vocabulary.banned, *[vocabulary.end] * (position == 0)]] = -torch.inf
            assert token in logits.topk(2).indices
        assert vocabulary.end not in said[:-1]


def test_a_state_stays_usable_after_it_is_advanced(policy):
    tokens = policy.vocabulary.encode(["a b c"] * 4, policy.device).ids
    whole = policy.advance(policy.begin(CONTEXTS), tokens).logits
    half = policy.advance(policy.begin(CONTEXTS), tokens[:, :2]).state
    policy.advance(half, tokens[:, :1])
    rows = torch.tensor([2, 0, 2])
    rest = policy.advance(policy.select(half, rows), tokens[rows, 2:]).logits
    torch.testing.assert_close(rest, whole[rows, 2:], atol=1e-4, rtol=1e-4)


def test_a_saved_policy_gives_the_same_logits_and_replies(policy, tmp_path):
    POLICIES.save(policy, tmp_path / "saved")
    loaded, replies = (
        load_policy(tmp_path / "saved"),
        policy.vocabulary.encode(["a [phone]"] * 4, policy.device),
    )
    torch.testing.assert_close(
        *(teacher_forced(p, p.begin(CONTEXTS), replies).logits for p in (policy, loaded))
    )
    assert reply_to(loaded, CONTEXTS, Sampling(max_tokens=5)) == reply_to(
        policy, CONTEXTS, Sampling(max_tokens=5), 1
    )


@pytest.mark.parametrize(
    "sampling", [Sampling(1.0, max_tokens=3), Sampling(0.4, top_k=2, max_tokens=3)], ids=str
)
def test_log_probabilities_are_those_of_the_samples(sampling):
    """With the temperature and the end token, or they would not sum to 1 or match the counts."""
    policy, size = tiny_policy(), 20_000
    replies = every_reply(policy, 3)
    chances = reply_log_probs(policy, replies, sampling).sum(1).exp().detach()
    assert chances.sum() == pytest.approx(1, abs=1e-5)
    state = policy.select(policy.begin([CONTEXT]), torch.zeros(size).long())
    counts = Counter(policy.vocabulary.decode(generate(policy, state, sampling)))
    shares = [counts[text] / size for text in policy.vocabulary.decode(replies)]
    assert shares == pytest.approx(chances.tolist(), abs=0.012)


def test_words_come_back_as_they_were_written():
    text = "it's a mid-range place , call [value_phone] ."
    vocabulary = new_policy("scratch", [CONTEXT], [text], width=2, dropout=0).vocabulary
    assert vocabulary.decode(vocabulary.encode([text], torch.device("cpu")))[0].replace(
        " ", ""
    ) == text.replace(" ", "")
    assert "it's a mid-range" in vocabulary.decode(vocabulary.encode([text], torch.device("cpu")))[0]
