"""The default method: find tight modules of features, choose the K that form the best simplex, and refine them."""

from .estimate import MOST_CELL_TYPES, Counted, Estimate, Search
from .loop import Settings

__all__ = ["MOST_CELL_TYPES", "Counted", "Estimate", "Search", "Settings"]
