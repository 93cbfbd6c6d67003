"""A model and its contrasts, arranged for the compiled loops."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Self

import numpy as np

from ..._kernels.robust.features import test_features
from ..._kernels.robust.state import FRACTION, POSITIVE, SIGNED, Layout, Prior, Results, aligned_zeros, empty_work
from ..._matrix import Matrix, on_threads, progress
from ..model import Model
from .libraries import size_factors

VALUES_PER_TASK = 2**19  # features x samples x coefficients


@dataclass(frozen=True)
class Problem:
    layout: Layout
    to_model: np.ndarray  # the model's coefficients are to_model @ the layout's
    column_types: np.ndarray  # for each of the model's columns, the position of its cell type in the layout
    size_factors: np.ndarray  # ones, but for counts
    order: np.ndarray | None  # the samples, grouped by subject
    subjects: np.ndarray | None  # where each subject starts in that order, then the number of samples

    @classmethod
    def of(cls, matrix: Matrix, model: Model, sample: np.ndarray) -> Self:
        """`sample` is a block of representative features."""
        cell_types = np.unique(model.cell_type[model.cell_type >= 0])
        to_model, bounds = _separate_levels(model, cell_types)
        order, subjects = _group_by_subject(model)
        samples = slice(None) if order is None else order
        per_read, factors = np.zeros(matrix.n_samples), np.ones(matrix.n_samples)
        if matrix.library_sizes is not None:
            factors = size_factors(sample, model.design, matrix.library_sizes)
            per_read = 1e6 / (matrix.library_sizes * factors)
        signed = (sample < 0).sum() > 0.01 * sample.size
        (design,) = aligned_zeros(model.design.shape[::-1])
        design[:] = (model.design @ to_model)[samples].T
        covariates = _standardise(model.covariates)[samples]
        layout = Layout(
            design=design,
            bounds=bounds,
            covariates=np.ascontiguousarray(covariates.T),
            per_read=per_read[samples],
            support=FRACTION if matrix.scale == "beta" else SIGNED if signed else POSITIVE,
            model_df=_model_df(covariates, subjects),
        )
        return cls(layout, to_model, np.searchsorted(cell_types, model.cell_type), factors, order, subjects)

    @property
    def n_types(self) -> int:
        return len(self.layout.bounds) - 1

    @property
    def n_parameters(self) -> int:
        return self.n_types + 2 + len(self.layout.covariates)

    def resized(self, bias: np.ndarray) -> Self:
        """With library sizes that absorb what `bias` does to a gene that is equally high in all cell types."""
        shift = np.clip(1 + bias.sum(axis=1) @ self.layout.design, 0.25, 4)
        by_sample = shift if self.order is None else shift[np.argsort(self.order)]
        layout = self.layout._replace(per_read=self.layout.per_read / shift)
        return replace(self, layout=layout, size_factors=self.size_factors * by_sample)

    def type_of(self, contrasts: Sequence[np.ndarray]) -> list[int]:
        """For contrasts within one cell type each, the positions of those types in the layout."""
        return [self.column_types[np.abs(contrast).sum(axis=0).argmax()] for contrast in contrasts]

    def fit(
        self,
        block: np.ndarray,
        prior: Prior,
        contrasts: Sequence[np.ndarray] = (),
        *,
        parameter_factor: bool = False,
        estimate_root: bool = False,
    ) -> Results:
        """Fit a block and test contrasts of the model's coefficients. The flags ask for the two bulky results."""
        p, c, t = len(self.to_model), self.n_parameters, len(contrasts)
        rows = np.vstack([np.empty((0, p)), *contrasts]) @ self.to_model
        sizes = [len(contrast) for contrast in contrasts]
        r = len(rows)
        shapes = [(p,), (self.n_types,), (), (r,), (t,), (t,), (t,), (c,), (2,)]
        shapes += [(c * parameter_factor, c), (r, p * estimate_root)]
        results = Results(*(np.full((len(block), *shape), np.nan) for shape in shapes))
        block = block / self.size_factors if self.layout.per_read.any() else block
        block = block if self.order is None else block.take(self.order, axis=1)
        work = empty_work(self.layout, c, max(sizes, default=1))
        test_features(block, self.layout, self.subjects, prior, rows, np.cumsum([0, *sizes]), work, results)
        return results

    def fit_on_threads(self, block: np.ndarray, prior: Prior, *, parameter_factor: bool = False) -> Results:
        parts = np.array_split(block, 1 + min(block.size * len(self.to_model) // VALUES_PER_TASK, len(block) // 16))
        tasks = [partial(self.fit, part, prior, parameter_factor=parameter_factor) for part in parts]
        return Results(*map(np.concatenate, zip(*progress(on_threads(tasks), "learning", len(tasks)), strict=True)))


def _separate_levels(model: Model, cell_types: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """A basis of the design in which each type has one column for its level and orthonormal ones for its changes.

    The coding and the units of the covariates then have no say in anything that follows.
    """
    design, identity = model.design, np.eye(model.design.shape[1])
    levels, changes = [], []
    for k in cell_types:
        columns = model.cell_type == k
        basis, triangle = np.linalg.qr(design[:, columns])
        level = basis.T @ model.proportions[:, k]
        others = np.linalg.svd(level[None])[2][1:].T * np.linalg.norm(level)
        both = identity[:, columns] @ np.linalg.solve(triangle, np.column_stack([level, others]))
        levels.append(both[:, 0])
        changes.append(both[:, 1:])
    to_levels, shared = np.column_stack(levels), identity[:, model.cell_type < 0]
    shared = shared - to_levels @ np.linalg.lstsq(design @ to_levels, design @ shared)[0]
    shared = shared @ np.linalg.inv(np.linalg.qr(design @ shared, mode="r"))
    bounds = np.cumsum([len(levels), *(change.shape[1] for change in changes)])
    return np.column_stack([to_levels, *changes, shared]), bounds


def _standardise(covariates: np.ndarray) -> np.ndarray:
    centred = covariates - covariates.mean(axis=0)
    centred = centred[:, np.ptp(covariates, axis=0) > 0]
    basis, sizes, _ = np.linalg.svd(centred / np.linalg.norm(centred, axis=0), full_matrices=False)
    return basis[:, sizes > 1e-8] * np.sqrt(len(covariates))


def _group_by_subject(model: Model) -> tuple[np.ndarray | None, np.ndarray | None]:
    if model.subject is None or np.bincount(model.subject).max() == 1:
        return None, None
    # Sorting within subjects, too, makes the result independent of the order of the samples.
    order = np.lexsort([*model.design.T, *model.proportions.T, model.subject])
    return order, np.r_[np.unique(model.subject[order], return_index=True)[1], len(order)]


def _model_df(covariates: np.ndarray, subjects: np.ndarray | None) -> float:
    if subjects is None:
        return 60.0
    # Subjects may differ in their response to a covariate. Past two samples each, only the sandwich allows for that.
    repeats = np.diff(subjects)
    varies = np.abs(covariates - np.repeat(covariates[subjects[:-1]], repeats, axis=0)).max(initial=0) > 1e-8
    return 0.0 if varies and np.average(repeats, weights=repeats) > 2.5 else 20.0
