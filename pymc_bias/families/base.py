"""Observation families and their links."""

from dataclasses import dataclass

import numpy as np
from scipy import special

from pymc_bias.common.checks import check_choice

_LINKS = {
    "gaussian": ("identity",),
    "bernoulli": ("logit", "probit"),
    "binomial": ("logit", "probit"),
    "poisson": ("log",),
}
_INVERSE_LINKS = {
    "identity": np.positive,
    "logit": special.expit,
    "probit": special.ndtr,
    "log": np.exp,
}
LOG_ROOT_TWO_PI = 0.5 * np.log(2 * np.pi)


@dataclass(frozen=True)
class Family:
    """A likelihood. Bernoulli is the binomial with one trial a row."""

    name: str
    link: str

    @property
    def is_gaussian(self) -> bool:
        return self.name == "gaussian"

    @property
    def intercept_scale(self) -> float:
        """Scale of a GLM's normal prior on the intercept; a log rate has no natural unit."""
        return 25.0 if self.name == "poisson" else 2.5

    @property
    def latent_scale(self) -> float:
        """What stands in for σ when a shrinkage prior is used in a GLM."""
        return np.pi / np.sqrt(3) if self.link == "logit" else 1.0

    def mean(self, eta: np.ndarray) -> np.ndarray:
        """The mean of one trial, from the linear predictor."""
        return _INVERSE_LINKS[self.link](eta)

    def linear_predictor(self, mean: np.ndarray) -> np.ndarray:
        """The inverse of `mean`, kept finite where a probability has rounded to 0 or 1."""
        if self.is_gaussian:
            return mean
        if self.name == "poisson":
            return np.log(np.maximum(mean, 1e-300))
        return (special.logit if self.link == "logit" else special.ndtri)(
            mean.clip(1e-300, 1 - 1e-16)
        )

    def log_likelihood(
        self, y: np.ndarray, eta: np.ndarray, trials: np.ndarray, sigma: np.ndarray | None = None
    ) -> np.ndarray:
        """May overwrite `eta`: fresh arrays would be most of the cost of exact draws."""
        if sigma is not None:
            logs = np.subtract(y, eta, out=eta)
            logs *= logs
            logs *= -0.5 / sigma**2
            logs -= np.log(sigma) + LOG_ROOT_TWO_PI
            return logs
        if self.name == "poisson":
            return y * eta - np.exp(np.minimum(eta, 600)) + self.log_constant(y, trials)
        log_cdf = special.log_expit if self.link == "logit" else special.log_ndtr
        if (trials == 1).all():
            return log_cdf((2 * y - 1) * eta)
        return y * log_cdf(eta) + (trials - y) * log_cdf(-eta) + self.log_constant(y, trials)

    def log_constant(self, y: np.ndarray, trials: np.ndarray) -> np.ndarray:
        """The part of a GLM's log-likelihood that no parameter changes."""
        if self.name == "poisson":
            return -special.gammaln(y + 1)
        return -np.log1p(trials) - special.betaln(y + 1, trials - y + 1)

    def sample(
        self,
        eta: np.ndarray,
        trials: np.ndarray,
        sigma: np.ndarray | None,
        rng: np.random.Generator,
    ) -> np.ndarray:
        if sigma is not None:
            return rng.normal(eta, sigma)
        if self.name == "poisson":
            return rng.poisson(np.exp(np.minimum(eta, 40)))
        return rng.binomial(trials.astype(np.int64), self.mean(eta))


GAUSSIAN = Family("gaussian", "identity")


def as_family(family: str, link: str | None) -> Family:
    check_choice("family", family, _LINKS)
    link = link or _LINKS[family][0]
    check_choice("link", link, _LINKS[family])
    return Family("binomial" if family == "bernoulli" else family, link)
