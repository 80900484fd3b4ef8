"""Check a response against its family, and code two labels as 0 and 1."""

from dataclasses import dataclass, replace

import numpy as np

from pymc_bias.common.errors import InputError, listing
from pymc_bias.common.rows import Rows
from pymc_bias.design.factors import Factor
from pymc_bias.families.base import Family

_LARGEST_OFFSET = 50
"""e⁵⁰ is 5 · 10²¹, which is past any real exposure or odds."""
_AFFIRMATIVE = {"yes", "y", "true", "t", "1", "present", "positive", "success"}


@dataclass(frozen=True, eq=False)
class Response:
    """The left-hand side.

    Attributes:
        success: The label that counts as 1, when the response has two.
    """

    factor: Factor
    family: Family
    success: str | None = None

    @classmethod
    def learn(cls, factor: Factor, values: np.ndarray, family: Family) -> "Response":
        name = factor.expression.text
        if factor.levels and not (family.has_trials and len(factor.levels) <= 2):
            remedy = "family='bernoulli'" if len(factor.levels) == 2 else "numbers or two labels"
            raise InputError(
                f"The response {name!r} holds labels ({listing(factor.levels)}). Use {remedy}."
            )
        if not factor.levels and len(values) > 1:
            raise InputError(f"The response {name!r} must be a single column.")
        # Chosen from the labels alone, so that the dtype's own order cannot flip the model.
        ranked = sorted(factor.levels, key=lambda level: (level.lower() in _AFFIRMATIVE, level))
        return cls(factor, family, ranked[-1] if ranked else None)

    @property
    def name(self) -> str:
        return self.factor.expression.text

    def encode(self, values: np.ndarray, rows: Rows) -> Rows:
        """`rows`, with their response filled in."""
        is_labelled = self.success is not None
        y = values == self.factor.levels.index(self.success) if is_labelled else values[0]
        rows = replace(rows, y=y.astype(float))
        if (bad := self.family.is_invalid(rows)).any():
            raise InputError(
                f"The response {self.name!r} holds {y[bad][0]:g}; give {self.family.expected}."
            )
        if not self.family.has_sigma and np.abs(rows.offset).max(initial=0) > _LARGEST_OFFSET:
            raise InputError(
                f"The offset reaches {np.abs(rows.offset).max():g}, but it is on the scale of the "
                f"{self.family.link} link. For an exposure, give its logarithm."
            )
        return rows

    def check_varies(self, rows: Rows) -> None:
        if np.ptp(rows.y / np.maximum(rows.trials, 1)) == 0 and np.ptp(rows.offset) == 0:
            raise InputError(
                f"The response {self.name!r} has one value in every row, so there is nothing to "
                f"explain. Check the column and any filter on the rows."
            )
