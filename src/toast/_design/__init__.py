"""From formulas, a sample table and a question to the plain arrays that the tests work on."""

from .covariates import Covariates
from .hypotheses import Contrast, Hypothesis, hypothesis
from .mixture import Mixture

__all__ = ["Contrast", "Covariates", "Hypothesis", "Mixture", "hypothesis"]
