"""How well an analysis recovers a known answer, and how well it fits the data."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
