"""How far to trust a model choice: model bias and selection-induced bias for PyMC and ArviZ.

Start with `model_bias`, `compare` or `forward_search`.
"""

from pymc_bias import presentation as _presentation  # noqa: F401  registers printing and plots
from pymc_bias.core.errors import InputError, LimitError
from pymc_bias.core.order_statistics import expected_max
from pymc_bias.core.priors import R2D2, Flat, Horseshoe, Normal
from pymc_bias.core.sampling import MCMC
from pymc_bias.maths.delta_posterior import DeltaPosterior
from pymc_bias.workflows.comparison.candidates import candidate_loo
from pymc_bias.workflows.comparison.compare import compare, correct_comparison
from pymc_bias.workflows.comparison.result import Comparison
from pymc_bias.workflows.datasets import load_diabetes, simulate_blocks, simulate_one_effect
from pymc_bias.workflows.delta.draw_check import DrawCheck, algorithm_a, check_draws
from pymc_bias.workflows.delta.model_bias import (
    ModelBias,
    ModelBiases,
    model_bias,
    model_bias_from_rss,
)
from pymc_bias.workflows.delta.models import (
    add_delta,
    bias_model,
    delta_from_fit,
    prediction_model,
    sample_exact,
)
from pymc_bias.workflows.priors import prior_coefficients
from pymc_bias.workflows.search.forward_search import forward_search
from pymc_bias.workflows.search.reference import Reference
from pymc_bias.workflows.search.result import SearchPath
from pymc_bias.workflows.storage import load, save

__all__ = [  # noqa: RUF022  grouped by question
    # Is the smaller regression the better one?
    "model_bias",
    "model_bias_from_rss",
    "bias_model",
    "sample_exact",
    "prediction_model",
    "add_delta",
    "delta_from_fit",
    "algorithm_a",
    "check_draws",
    # Is the best of many models really better?
    "candidate_loo",
    "compare",
    "correct_comparison",
    "expected_max",
    # Which terms should the model have?
    "forward_search",
    "Reference",
    # Priors and sampling
    "Flat",
    "Normal",
    "R2D2",
    "Horseshoe",
    "prior_coefficients",
    "MCMC",
    # Data and files
    "load_diabetes",
    "simulate_one_effect",
    "simulate_blocks",
    "save",
    "load",
    # Results and errors
    "ModelBias",
    "ModelBiases",
    "DeltaPosterior",
    "DrawCheck",
    "Comparison",
    "SearchPath",
    "InputError",
    "LimitError",
]
