"""Layer 7: text, HTML and plots. Importing this registers them for each result type."""

from pymc_bias.presentation import (
    comparison_plots,
    comparison_summary,
    delta_plots,
    delta_summary,
    search_plots,
    search_summary,
)

__all__ = [
    "comparison_plots",
    "comparison_summary",
    "delta_plots",
    "delta_summary",
    "search_plots",
    "search_summary",
]
