"""The record of rows that were left out."""

from dataclasses import dataclass


@dataclass(frozen=True)
class LeftOut:
    """Rows that no model used.

    Attributes:
        rows: How many.
        missing: For each column with gaps, the number of them.
    """

    rows: int
    missing: dict[str, int]
