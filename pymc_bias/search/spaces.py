"""The two kinds of model space: our regressions, and the user's own models."""

from dataclasses import dataclass

from pymc_bias.common.left_out import LeftOut
from pymc_bias.design.design import Design
from pymc_bias.engines.fitted import FittedRegression
from pymc_bias.engines.protocol import Fit


@dataclass(frozen=True, eq=False)
class RegressionSpace:
    """`design` holds the path's terms in the order that they entered."""

    design: Design

    @property
    def left_out(self) -> LeftOut:
        return self.design.left_out

    @property
    def description(self) -> str:
        response = self.design.encoder.response
        family = response.family
        is_binary = family.name == "binomial" and self.design.encoder.trials is None
        modelled = f"P({response.name} = {response.success or 1})" if is_binary else response.name
        return f"{modelled}, {family.name}" + (
            "" if family.is_gaussian else f" with {family.link} link"
        )

    def model(self, count: int, fit: Fit) -> FittedRegression:
        return FittedRegression(self.design, tuple(range(count)), fit)
