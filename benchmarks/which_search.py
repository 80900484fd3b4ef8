"""Held-out performance of the model that each kind of search suggests."""

from itertools import product

import numpy as np
from common import PUBLISHED, show, timed

import pymc_bias as pb

REPLICATIONS, TEST_ROWS = 30, 4000
SEARCHES = {
    "default": {"validate": False},
    "published": PUBLISHED | {"validate": False},
    "projection": {"method": "projection", "folds": 5},
}

if __name__ == "__main__":
    rows = []
    for seed, (n, rho) in enumerate(product((100, 400), (0, 0.9))):
        rng, found = np.random.default_rng(seed), {name: [] for name in SEARCHES}
        for _ in range(REPLICATIONS):
            data, test = (pb.simulate_blocks(m, rho=rho, random_seed=rng) for m in (n, TEST_ROWS))
            for name, options in SEARCHES.items():
                seconds, path = timed(
                    lambda d=data, o=options: pb.forward_search("y ~ .", d, progressbar=False, **o)
                )
                noise = sum(int(term[1:]) > 15 for term in path.selected)
                found[name].append([path.log_predictive(test).mean(), path.size, noise, seconds])
        for name, values in found.items():
            means = dict(
                zip(
                    ("test elpd", "size", "noise terms", "seconds"),
                    np.mean(values, axis=0),
                    strict=True,
                )
            )
            paired = np.std(np.subtract(values, found["default"])[:, 0]) / (REPLICATIONS - 1) ** 0.5
            rows.append({"n": n, "rho": rho, "search": name, **means, "se against first": paired})
    show(rows)
