"""The printed form of a model average."""

from typing import TYPE_CHECKING

from pymc_bias.common.errors import listing
from pymc_bias.common.summary import Summary, counted, excerpt, figure

if TYPE_CHECKING:
    from pymc_bias.averaging.result import ModelAverage

_FEWEST_ROWS, _MOST_ROWS = 10, 25


def summarise(average: "ModelAverage") -> Summary:
    inclusion = average.inclusion.drop(list(average.forced))
    errors = average.inclusion_se[inclusion.index]
    rows = [
        [str(term), figure(share, 2), figure(error, 3)]
        for term, share, error in zip(inclusion.index, inclusion, errors, strict=True)
    ]
    shown = min(max((inclusion > 0.5).sum() + 3, _FEWEST_ROWS), _MOST_ROWS)
    remarks = [
        f"P(in) is the probability that the model has the term. On average it has "
        f"{inclusion.sum():.1f} of them.",
        *([f"In every model: {listing(average.forced)}."] if average.forced else []),
    ]
    return Summary(
        f"Average over all subsets of {counted(len(inclusion), 'term')} for "
        f"{average.description} (n = {average.n:,})",
        ["term", "P(in)", "Monte Carlo error"],
        excerpt(rows, set(range(shown))) if rows else [],
        remarks,
        average.verdict,
        average.cautions,
    )
