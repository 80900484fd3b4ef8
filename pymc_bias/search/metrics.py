"""How well held-out predictions did.

Each metric comes with every row's first-order effect on it, whose sum has its standard error.
"""

from collections.abc import Callable

import numpy as np
import pandas as pd
from scipy import special

Metric = tuple[float, np.ndarray]


def metrics_table(
    y: np.ndarray,
    predictions: pd.DataFrame,
    is_binary: bool,
    has_predictors: bool,
    se: Callable[[np.ndarray], float],
) -> pd.DataFrame:
    """Without predictors the folds differ only in their intercepts, and there is no slope."""
    mean, found = predictions["mean"].to_numpy(), {}
    with np.errstate(all="ignore"):  # rows of one class, or one value, leave some metrics NaN
        squares = (y - mean) ** 2
        if is_binary:
            log_odds = special.logit(mean.clip(1e-12, 1 - 1e-12))
            found["auc"], found["brier"] = _auc(y == 1, mean), _mean(squares)
            found["log_loss"] = _mean(-special.log_expit((2 * y - 1) * log_odds))
        else:
            mse, spread = squares.mean(), (y - y.mean()) ** 2
            found["rmse"] = np.sqrt(mse), squares / (2 * np.sqrt(mse) * len(y))
            share = mse / spread.mean()
            found["r2"] = 1 - share, (share * spread - squares) / spread.sum()
            lower, upper = predictions[["lower", "upper"]].to_numpy().T
            found["coverage"] = _mean(((lower <= y) & (y <= upper)).astype(float))
        if has_predictors:
            found["calibration_slope"] = _slope(y, log_odds if is_binary else mean, is_binary)
        rows = [(float(value), se(effects)) for value, effects in found.values()]
    return pd.DataFrame(rows, pd.Index(list(found), name="metric"), ["estimate", "se"])


def _mean(values: np.ndarray) -> Metric:
    return values.mean(), values / len(values)


def _auc(is_case: np.ndarray, score: np.ndarray) -> Metric:
    """With DeLong's standard error."""

    def share_below(others: np.ndarray) -> np.ndarray:
        others = np.sort(others)
        return (others.searchsorted(score) + others.searchsorted(score, "right")) / 2 / len(others)

    won = np.where(is_case, share_below(score[~is_case]), 1 - share_below(score[is_case]))
    auc = won[is_case].sum() / is_case.sum()
    return auc, (won - auc) / np.where(is_case, is_case.sum(), (~is_case).sum())


def _slope(y: np.ndarray, predictor: np.ndarray, is_logistic: bool) -> Metric:
    """Of the response on the prediction, by Newton's method, with a sandwich standard error."""
    unit = predictor.std()
    X, beta = np.array([np.ones(len(y)), (predictor - predictor.mean()) / unit]), np.zeros(2)
    for _ in range(30):
        fitted = special.expit(beta @ X) if is_logistic else beta @ X
        hessian = X * (fitted * (1 - fitted) if is_logistic else 1) @ X.T
        if not np.linalg.det(hessian) > 0:
            break
        effects = np.linalg.inv(hessian) @ (X * (y - fitted))
        beta += (step := effects.sum(axis=1))
        if np.abs(step).max() <= 1e-9 * np.abs(beta).max():
            return beta[1] / unit, effects[1] / unit
    return np.nan, np.full(len(y), np.nan)  # the predictions are constant, or separate the classes
