"""The shapes that all data takes, and the files that it comes from."""

import lazy_loader

# `rl.multiwoz` is looked up here, before anything has imported it.
__getattr__, __dir__, __all__ = lazy_loader.attach(__name__, submodules=["multiwoz"])
