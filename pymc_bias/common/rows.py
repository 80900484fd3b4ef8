"""The response, with everything else that belongs to each row."""

from dataclasses import dataclass, fields

import numpy as np


@dataclass(frozen=True, eq=False)
class Rows:
    """One value for each row in every field, so that a new field follows folds and files by itself.

    Attributes:
        y: The response; NaN for new rows that have none.
        offset: Added to the linear predictor.
        trials: 1 except for a binomial response.
        positions: Where each row stands among all the rows in use; a fold has some of them.
    """

    y: np.ndarray
    offset: np.ndarray
    trials: np.ndarray
    positions: np.ndarray

    @classmethod
    def of(cls, y: np.ndarray) -> "Rows":
        """A response with nothing else to it."""
        return cls(y, np.zeros(len(y)), np.ones(len(y)), np.arange(len(y)))

    def __len__(self) -> int:
        return len(self.y)

    def take(self, which: np.ndarray | slice) -> "Rows":
        return Rows(*(getattr(self, field.name)[which] for field in fields(self)))
