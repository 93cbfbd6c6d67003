"""BayesCCE (Rahmani et al. 2018): the posterior mode of proportions that are linear in principal components."""

from dataclasses import dataclass

import numpy as np
from scipy.linalg import LinAlgError, cho_factor, cho_solve, orth

from .._kernels.constrained import normal_equations, solve_box
from .._matrix import Matrix
from .._matrix.gaps import filled
from .markers import largest, marker_model, marker_statistics
from .solvers import shares

N_COMPONENTS = 10
SUM_TOLERANCE = 0.05
SMALLEST_PROPORTION = 1e-4  # a Dirichlet density with a parameter below 1 has no maximum at zero
_SMALLEST_VARIANCE = 0.01**2  # about the noise of an array; a few samples can show less by chance


def bayescce(
    block: np.ndarray,
    k: int,
    *,
    alpha: np.ndarray | None = None,
    covariates: np.ndarray | None = None,
    known: np.ndarray | None = None,
) -> np.ndarray:
    """A solver for beta values. `alpha` are the Dirichlet parameters of the prior, which is flat by default.

    `known` is samples x K, with NaN rows where nothing was measured. It fixes the profiles, and so the labels.
    """
    block = filled(block)
    if not np.ptp(block, axis=1).any():
        raise ValueError("The selected sites are the same in every sample. Check the data, or pass other `init` sites.")
    posterior = Posterior.from_values(block.T, np.ones(k) if alpha is None else alpha, covariates, known)
    return shares(posterior.expand(posterior.mode())[0])


def measured_markers(matrix: Matrix, known: np.ndarray, n_sites: int) -> np.ndarray:
    """The sites that set each cell type apart in the measured samples. ReFACTor's may follow sex or batch instead."""
    measured = ~np.isnan(known).any(axis=1)
    model = marker_model(known[measured])
    (strength,) = matrix.select(samples=measured).map(
        lambda block: (np.abs(marker_statistics(model(block), _SMALLEST_VARIANCE)),), label="ranking features"
    )
    return np.unique([largest(of_type, -(-n_sites // known.shape[1])) for of_type in strength.T])


@dataclass(frozen=True)
class Posterior:
    """The model's negative log posterior, as a function of one vector of coefficients.

    Proportions are `sample_basis @ B` and profiles `site_basis @ A`; the vector holds B, then A. Both bases are
    orthonormal, so the likelihood needs only the small matrices below, whatever the size of the data.
    """

    alpha: np.ndarray
    sample_basis: np.ndarray
    site_basis: np.ndarray
    gram: np.ndarray  # of the sample basis, with the covariates projected out
    projection: np.ndarray  # the data in both bases, sites first
    total_squares: float
    fixed_profiles: np.ndarray | None  # A, where measured counts settle it

    @classmethod
    def from_values(
        cls, values: np.ndarray, alpha: np.ndarray, covariates: np.ndarray | None, known: np.ndarray | None
    ) -> "Posterior":
        n_components = max(N_COMPONENTS, len(alpha))
        sample_basis, fixed = _basis(values, n_components), None
        if known is None:
            site_basis = _basis(values.T, n_components)
        else:
            # Fixed profiles show each site's noise, so sites that follow sex or a genotype can be weighted down.
            proportions = _carried_over(values, known, sample_basis)
            profiles = solve_box(*normal_equations(proportions, values.T), 1)
            noise = np.std(values - proportions @ profiles.T, axis=0)
            noise = np.maximum(noise, np.median(noise) + 1e-9)
            values = values / noise
            site_basis, fixed = np.linalg.qr(profiles / noise[:, None])
        nuisance = np.empty((len(values), 0)) if covariates is None else orth(covariates - covariates.mean(axis=0))
        adjusted, adjusted_basis = (x - nuisance @ (nuisance.T @ x) for x in (values, sample_basis))
        gram, projection = adjusted_basis.T @ adjusted_basis, site_basis.T @ adjusted.T @ adjusted_basis
        return cls(alpha, sample_basis, site_basis, gram, projection, np.sum(adjusted**2), fixed)

    def split(self, x: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        b, a = np.split(x.reshape(-1, len(self.alpha)), [self.sample_basis.shape[1]])
        return b, a if self.fixed_profiles is None else self.fixed_profiles

    def expand(self, x: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The proportions and the profiles."""
        b, a = self.split(x)
        return self.sample_basis @ b, self.site_basis @ a

    def slack(self, x: np.ndarray) -> list[np.ndarray]:
        """The distance to each bound: on proportions, on their sums, and on profiles unless they are fixed."""
        proportions, profiles = self.expand(x)
        excess = proportions.sum(axis=1) - 1
        slack = [proportions - SMALLEST_PROPORTION, SUM_TOLERANCE + excess, SUM_TOLERANCE - excess]
        return [*slack, profiles, 1 - profiles] if self.fixed_profiles is None else slack

    def loss(self, x: np.ndarray) -> float:
        """The noise variance is at its maximum likelihood, which leaves the log of the residual sum of squares."""
        b, a = self.split(x)
        log_prior = np.log(self.sample_basis @ b).sum(axis=0) @ (self.alpha - 1)
        return self._n_values / 2 * np.log(self._squares(b, a)) - log_prior

    def start(self) -> np.ndarray:
        """A point inside the bounds, where the prior's axes of variation follow the data's principal components."""
        mean = self.alpha / self.alpha.sum()
        mean = (mean + 4 * SMALLEST_PROPORTION) / (1 + 4 * SMALLEST_PROPORTION * len(mean))
        constant = self.sample_basis.sum(axis=0)
        if self.fixed_profiles is not None:
            return np.outer(constant, mean).ravel()
        variances, axes = np.linalg.eigh(np.diag(mean) - np.outer(mean, mean))
        axes = (axes * np.sqrt(np.abs(variances)))[:, :0:-1][:, : len(constant) - 1]
        axes *= np.where(np.sum(axes**3 / mean[:, None] ** 2, axis=0) < 0, -1, 1)  # rare types skew upwards
        scores = self.sample_basis[:, 1 : axes.shape[1] + 1]
        spread = scores * np.where(np.sum(scores**3, axis=0) < 0, -1, 1) @ axes.T
        b = self.sample_basis.T @ (mean + 0.5 * spread / np.max(np.abs(spread) / mean))
        level = np.outer(self.site_basis.sum(axis=0), np.full(len(mean), 0.5))
        fitted = np.linalg.lstsq(b.T @ self.gram @ b, b.T @ self.projection.T)[0].T - level
        a = level + 0.4 * fitted / np.abs(self.site_basis @ fitted).max()
        return np.vstack([b, a]).ravel()

    def mode(self) -> np.ndarray:
        """A local minimum of the loss, by Newton's method on a logarithmic barrier of shrinking weight."""
        x = self.start()
        for weight in np.logspace(0, -5, 6):
            damping = 1e-3
            for _ in range(200):
                gradient, hessian = self._derivatives(x, weight)
                step, damping = _damped_newton_step(gradient, hessian, damping / 10)
                before, expected = self._barrier_loss(x, weight), -gradient @ step
                length = 1.0
                while (
                    length > 1e-10 and self._barrier_loss(x + length * step, weight) > before - length * expected / 10
                ):
                    length /= 2
                if length <= 1e-10:
                    break
                x = x + length * step
                if expected < weight / 10:
                    break
        return x

    @property
    def _n_values(self) -> int:
        return len(self.sample_basis) * len(self.site_basis)

    def _squares(self, b: np.ndarray, a: np.ndarray) -> float:
        fitted = a @ b.T
        squares = self.total_squares + np.sum(fitted * (fitted @ self.gram - 2 * self.projection))
        return squares + 1e-10 * self.total_squares  # rounding must not take an exact fit below zero

    def _barrier_loss(self, x: np.ndarray, weight: float) -> float:
        slack = self.slack(x)
        if min(s.min() for s in slack) <= 0:
            return np.inf
        return self.loss(x) - weight * sum(np.log(s).sum() for s in slack)

    def _derivatives(self, x: np.ndarray, weight: float) -> tuple[np.ndarray, np.ndarray]:
        """The gradient and Hessian of the barrier loss."""
        b, a = self.split(x)
        k, n_b = len(self.alpha), b.size
        misfit = a @ b.T @ self.gram - self.projection
        gradient = np.vstack([misfit.T @ a, misfit @ b]).ravel()  # of half the sum of squares
        cross = np.einsum("il,jk->ikjl", self.gram @ b, a).reshape(n_b, -1) + np.kron(misfit.T, np.eye(k))
        hessian = np.block(
            [[np.kron(self.gram, a.T @ a), cross], [cross.T, np.kron(np.eye(len(a)), b.T @ self.gram @ b)]]
        )
        gradient, hessian, squares = gradient[: len(x)], hessian[: len(x), : len(x)], self._squares(b, a)
        hessian = self._n_values / squares * (hessian - 2 / squares * np.outer(gradient, gradient))
        gradient = self._n_values / squares * gradient

        above, sum_above, sum_below, *profile_slack = self.slack(x)
        proportions, power = above + SMALLEST_PROPORTION, self.alpha - 1
        slope = -power / proportions - weight / above + (weight / sum_below - weight / sum_above)[:, None]
        gradient[:n_b] += (self.sample_basis.T @ slope).ravel()
        hessian[:n_b, :n_b] += _column_hessian(self.sample_basis, power / proportions**2 + weight / above**2)
        sum_curvature = weight / sum_above**2 + weight / sum_below**2
        hessian[:n_b, :n_b] += np.kron(self.sample_basis.T * sum_curvature @ self.sample_basis, np.ones((k, k)))
        if profile_slack:
            low, high = profile_slack
            gradient[n_b:] += (self.site_basis.T @ (weight / high - weight / low)).ravel()
            hessian[n_b:, n_b:] += _column_hessian(self.site_basis, weight / low**2 + weight / high**2)
        return gradient, hessian


def _basis(values: np.ndarray, n_components: int) -> np.ndarray:
    """A constant and the rows' first principal components, as orthonormal columns."""
    scores, sizes, _ = np.linalg.svd(values - values.mean(axis=0), full_matrices=False)
    rank = min(n_components, np.sum(sizes > 1e-10 * sizes[0]))
    return np.column_stack([np.full(len(values), len(values) ** -0.5), scores[:, :rank]])


def _carried_over(values: np.ndarray, known: np.ndarray, sample_basis: np.ndarray) -> np.ndarray:
    """The measurements carried over to every sample, by ridge regression on the components.

    Among a few samples, sex or a genotype would correlate with some cell type by chance, and enter its profile.
    """
    measured = ~np.isnan(known).any(axis=1)
    scores = sample_basis[:, 1:] * np.linalg.norm(sample_basis[:, 1:].T @ values, axis=1)
    scores -= scores[measured].mean(axis=0)
    centre = known[measured].mean(axis=0)
    left, sizes, right = np.linalg.svd(scores[measured], full_matrices=False)
    targets = left.T @ (known[measured] - centre)

    def left_out_error(penalty: float) -> float:
        kept = sizes**2 / (sizes**2 + penalty)
        residuals = known[measured] - centre - left * kept @ targets
        return np.sum((residuals / (1 - 1 / len(left) - left**2 @ kept)[:, None]) ** 2)

    penalty = min(sizes[0] ** 2 * np.logspace(-6, -1, 11), key=left_out_error)
    return centre + scores @ right.T * (sizes / (sizes**2 + penalty)) @ targets


def _column_hessian(basis: np.ndarray, curvature: np.ndarray) -> np.ndarray:
    """The Hessian in C of a sum of functions of the entries of `basis @ C`, given their second derivatives."""
    n_coefficients, k = basis.shape[1], curvature.shape[1]
    hessian = np.zeros((n_coefficients, k, n_coefficients, k))
    for column in range(k):
        hessian[:, column, :, column] = basis.T * curvature[:, column] @ basis
    return hessian.reshape(n_coefficients * k, -1)


def _damped_newton_step(gradient: np.ndarray, hessian: np.ndarray, damping: float) -> tuple[np.ndarray, float]:
    """The loss is not convex, so the diagonal grows until the Hessian is positive definite."""
    diagonal = np.diag(np.abs(np.diag(hessian)) + 1e-12)
    while True:
        try:
            return -cho_solve(cho_factor(hessian + damping * diagonal), gradient), damping
        except LinAlgError:
            damping = max(4 * damping, 1e-12)
