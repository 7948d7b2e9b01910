import torch
import transformers as hf

from tests.helpers import tiny_tokenizer


def word_classifier(folder, labels=("NEGATIVE", "POSITIVE"), good=("yes", "glad"), bad=("no", "sad")):
    """A real checkpoint, trained on single words."""
    tokenizer = tiny_tokenizer([*good, *bad], pad_token="<pad>")
    torch.manual_seed(0)
    shape = {"hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2, "intermediate_size": 16}
    config = hf.BertConfig(
        vocab_size=len(tokenizer), id2label=dict(enumerate(labels)), pad_token_id=1, **shape
    )
    model = hf.BertForSequenceClassification(config).eval()
    optimizer = torch.optim.Adam(model.parameters(), 0.01)
    for _ in range(40):
        optimizer.zero_grad()
        targets = torch.tensor([1] * len(good) + [0] * len(bad))
        model(**tokenizer([*good, *bad], return_tensors="pt"), labels=targets).loss.backward()
        optimizer.step()
    for part in (tokenizer, model):
        part.save_pretrained(folder)
    return str(folder)
