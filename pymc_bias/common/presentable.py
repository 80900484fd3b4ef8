"""What every result has."""

from abc import ABC, abstractmethod
from typing import TypeVar

import numpy as np

from pymc_bias.common.summary import Summary

Array = TypeVar("Array", bound=np.ndarray)


class Presentable(ABC):
    """Prints as a short table with a verdict, in a terminal and in Jupyter."""

    @abstractmethod
    def _summary(self) -> Summary:
        """From the feature's `text` module, which reads only public fields."""

    def __repr__(self) -> str:
        return str(self._summary())

    def _repr_html_(self) -> str:
        return self._summary().html()


def frozen(array: Array) -> Array:
    """Make an array that we own read-only."""
    array.flags.writeable = False
    return array
