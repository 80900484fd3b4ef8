"""Slow, obvious versions of what the package computes quickly. They share no code with it."""

import numpy as np
from scipy import special, stats


def standardise(X):
    X = np.asarray(X, dtype=float)
    return (X - X.mean(axis=0)) / X.std(axis=0)


def predictive(X, y, new, scale=None):
    """The Student-t of new rows. A flat intercept is added; slopes with no scale are flat."""
    X, new = (np.column_stack([np.ones(len(A)), A]) for A in (X, new))
    dof = len(y) - (X.shape[1] if scale is None else 1)
    if scale is not None:
        X, y = (
            np.vstack([X, np.eye(X.shape[1])[1:] / scale]),
            np.append(y, np.zeros(X.shape[1] - 1)),
        )
    inverse = np.linalg.pinv(X)
    rss = np.sum((y - X @ (inverse @ y)) ** 2)
    spread = np.sqrt(rss / dof * (1 + np.sum((new @ inverse) ** 2, axis=1)))
    return dof, new @ (inverse @ y), spread


def loo_by_refits(X, y, scale=None):
    y, rows = np.asarray(y), np.arange(len(y))
    fits = [predictive(X[rows != i], y[rows != i], X[[i]], scale) for i in rows]
    dof, mean, spread = (np.ravel(part) for part in zip(*fits, strict=True))
    return stats.t.logpdf(y, dof, mean, spread)


def loo_by_hat_matrix(X, y):
    """One QR for each model, where n refits would be too slow. Flat prior."""
    Q = np.linalg.qr(np.column_stack([np.ones(len(y)), X]))[0]
    error, slack, dof = y - Q @ (Q.T @ y), 1 - np.sum(Q**2, axis=1), len(y) - Q.shape[1] - 1
    variance = (error @ error - error**2 / slack) / (dof * slack)
    return stats.t.logpdf(error / slack, dof, 0, np.sqrt(variance))


def greedy(blocks, y, steps, loo):
    """`blocks` maps each term to its columns. Returns the order, and each step's scores."""
    order, history = [], []
    for _ in range(steps):
        scores = {
            name: loo(np.column_stack([blocks[term] for term in [*order, name]]), y).sum()
            for name in blocks
            if name not in order
        }
        order.append(max(scores, key=scores.get))
        history.append(scores)
    return order, history


def glm_loo_by_grid(z, log_likelihood, intercept_scale, log_slope_prior=stats.norm.logpdf):
    """Exact LOO of an intercept and one slope, by summing over a fine grid."""
    intercept, slope = (g.ravel() for g in np.meshgrid(*[np.linspace(-5, 5, 300)] * 2))
    logs = log_likelihood(intercept[:, None] + slope[:, None] * z)
    joint = (
        logs.sum(axis=1) + stats.norm.logpdf(intercept, 0, intercept_scale) + log_slope_prior(slope)
    )
    return special.logsumexp(joint) - special.logsumexp(joint[:, None] - logs, axis=0)


def pointwise_of(loo):
    return np.asarray(loo.elpd_i if hasattr(loo, "elpd_i") else loo.loo_i)
