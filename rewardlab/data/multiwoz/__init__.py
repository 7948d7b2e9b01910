"""MultiWOZ 2.1: its slots, the corpus, systems' predictions, and inform, success and BLEU."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach(__name__, submod_attrs={"rollouts": ["evaluate", "load"]})
