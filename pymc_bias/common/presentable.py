"""Lets a result print and plot itself without importing the presentation layer.

That layer registers `describe` and `draw` for each result type.
"""

from functools import singledispatch
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from matplotlib.axes import Axes


@singledispatch
def describe(result: object) -> Any:
    """A summary that renders as text with `str` and as HTML with `.html()`."""
    raise NotImplementedError(type(result))


@singledispatch
def draw(result: object, ax: "Axes | None", **options: Any) -> "Axes":
    raise NotImplementedError(type(result))


class Presentable:
    """Prints as a short table with a verdict, in a terminal and in Jupyter."""

    def __repr__(self) -> str:
        return str(describe(self))

    def _repr_html_(self) -> str:
        return describe(self).html()

    @property
    def verdict(self) -> str:
        """The conclusion in plain words."""
        return describe(self).verdict

    @property
    def cautions(self) -> tuple[str, ...]:
        """Reasons to doubt the verdict, and what was left out in reaching it."""
        return tuple(describe(self).cautions)


def frozen(array: Any) -> Any:
    """Make an array that we own read-only."""
    array.flags.writeable = False
    return array
