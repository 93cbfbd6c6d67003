"""The scale of the data, and the way back to the linear scale on which cells mix."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal, get_args

import numpy as np

from .._log import listing

Scale = Literal["auto", "beta", "linear", "counts", "log2", "log1p", "mvalue"]
LINEAR_SCALE = {"log2": "linear", "log1p": "linear", "mvalue": "beta"}

BETA_SLACK = 0.1  # batch correction leaves beta values a little outside [0, 1]
LARGEST_LOG = 32  # no assay reads 2 ** 32


@dataclass(frozen=True)
class Survey:
    """What one look at the stored values tells."""

    low: float
    high: float
    missing: bool
    counted: bool  # whether the next four were
    whole: int  # values above zero that are whole numbers
    fractional: int
    beyond_beta: int  # fractional values that no beta value can be
    totals: np.ndarray  # by sample
    n_features: int

    @classmethod
    def of(cls, values: np.ndarray, *, count: bool | None) -> "Survey":
        """Of samples x features. `count` adds what only counts need; None does so unless they look like beta values."""
        low, high = values.min(), values.max()
        if missing := bool(np.isnan(low)):
            low, high = np.fmin.reduce(values, axis=None), np.fmax.reduce(values, axis=None)
        whole, fractional, beyond_beta, totals = 0, 0, 0, np.zeros(len(values))
        if count is None:
            count = not (0 < high <= 1 + BETA_SLACK and (values[0] != np.rint(values[0])).any())
        if count:
            if missing or np.isinf([low, high]).any():
                values = np.nan_to_num(values, posinf=0, neginf=0)
            is_fractional = values != np.rint(values)
            if fractional := int(np.count_nonzero(is_fractional)):
                beyond_beta = int(
                    np.count_nonzero(is_fractional & ((values < -BETA_SLACK) | (values > 1 + BETA_SLACK)))
                )
            whole, totals = int(np.count_nonzero(values)) - fractional, values.sum(axis=1, dtype=float)
        return cls(float(low), float(high), missing, count, whole, fractional, beyond_beta, totals, values.shape[1])

    def __add__(self, other: "Survey") -> "Survey":
        return Survey(
            float(np.fmin(self.low, other.low)),
            float(np.fmax(self.high, other.high)),
            self.missing or other.missing,
            self.counted and other.counted,
            self.whole + other.whole,
            self.fractional + other.fractional,
            self.beyond_beta + other.beyond_beta,
            self.totals + other.totals,
            self.n_features + other.n_features,
        )

    @property
    def uneven(self) -> bool:
        """Whether the samples' totals differ as sequencing depths do, and more than composition would make them."""
        low, high = np.quantile(self.totals, [0.1, 0.9])
        return self.low >= 0 and self.n_features >= 1000 and bool(high > 1.5 * low)

    @property
    def like_beta(self) -> bool:
        return self.low >= -BETA_SLACK and self.high <= 1 + BETA_SLACK


def check_name(scale: str) -> None:
    if scale not in get_args(Scale):
        raise ValueError(f"Unknown scale {scale!r}. Use one of {listing(get_args(Scale))}.")


def resolve(scale: str, survey: Survey, *, log1p_hint: bool) -> str:
    """The stored scale: the named one if the values allow it, or the plain one for "auto"."""
    if np.isnan(survey.low):
        raise ValueError("The matrix holds only missing values. Check `layer` and how the data was read.")
    if not np.isfinite([survey.low, survey.high]).all():
        raise ValueError("The matrix holds infinite values. Set them to NaN, or leave those features out.")
    span = f"The values run from {survey.low:.3g} to {survey.high:.3g}"
    if scale == "auto":
        return _recognise(survey, span, log1p_hint)
    possible = {
        "beta": survey.like_beta,
        "counts": survey.low >= 0,
        "log1p": survey.low >= 0 and survey.high <= 2 * LARGEST_LOG,
        "linear": True,
    }
    if not possible.get(scale, survey.high <= 2 * LARGEST_LOG):
        remedy = (
            "Divide percentages by 100, and set codes for missing values to NaN"
            if scale == "beta"
            else "Name their real scale"
        )
        raise ValueError(f"{span}, which scale={scale!r} cannot give. {remedy}.")
    return scale


def _recognise(survey: Survey, span: str, log1p_hint: bool) -> str:
    if survey.like_beta:
        return "beta"
    if survey.low >= 0 and survey.whole > survey.fractional:
        if not survey.fractional and survey.high != 100:
            return "counts"
        raise ValueError(
            f"{span} and most are whole numbers, so they may be counts, percentages or rounded intensities. "
            "Pass scale='counts' to correct for library size, or scale='linear' to take them as they are."
        )
    if survey.fractional > max(survey.whole, 1000 * survey.beyond_beta):
        raise ValueError(
            f"{span}, but the rest look like beta values. Set codes for missing values, and other stray values, to "
            "NaN, or name the scale with `scale=`."
        )
    if survey.high > LARGEST_LOG:  # salmon and RSEM estimate fractional counts
        return "counts" if survey.low == 0 and survey.uneven else "linear"
    if survey.low < -LARGEST_LOG:
        raise ValueError(
            f"{span}. Set codes for missing values to NaN, or pass scale='linear' to take them as they are."
        )
    if log1p_hint and survey.low >= 0:
        return "log1p"
    raise ValueError(
        f"{span}, so they look logged, and cells mix on the linear scale. Pass scale='log2', 'log1p' or 'mvalue' "
        "to convert them back, or scale='linear' to take them as they are."
    )


def check_libraries(sizes: np.ndarray, samples: Sequence[object]) -> None:
    if len(empty := np.flatnonzero(sizes == 0)):
        raise ValueError(
            f"These samples have no counts at all: {listing(samples[i] for i in empty.tolist())}. Leave them out."
        )


def linear_block(values: np.ndarray, *, scale: str, library_sizes: np.ndarray | None, log_base: float) -> np.ndarray:
    """Stored samples x features as a new float64 block of features x samples."""
    block = _transposed(values)
    if scale == "log1p":
        np.expm1(block * np.log(log_base), out=block)
    elif scale in ("log2", "mvalue"):
        np.exp2(block, out=block)
        if scale == "mvalue":
            block /= 1 + block
    if library_sizes is not None:
        block *= 1e6 / library_sizes
    return block


def _transposed(values: np.ndarray) -> np.ndarray:
    """Samples that lie far apart evict each other from the cache, so they are first gathered, a few at a time."""
    if values.strides[0] <= values.strides[1]:
        return np.array(values.T, dtype=float, order="C")
    block = np.empty(values.shape[::-1])
    for start in range(0, len(values), 256):
        block[:, start : start + 256] = np.ascontiguousarray(values[start : start + 256]).T
    return block
