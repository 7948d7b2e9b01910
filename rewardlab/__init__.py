"""Learn what each turn of a dialogue or agent rollout was worth, from outcomes alone."""

import lazy_loader

__version__ = "0.5.0"

# The names are listed in __init__.pyi. Each is imported at its first use, so torch loads only when needed.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
