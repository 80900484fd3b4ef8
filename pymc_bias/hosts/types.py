"""Names for the hosts' types that differ between the two generations."""

from typing import Any, TypeAlias

FitContainer: TypeAlias = Any
"""What `pm.sample` returns: an `InferenceData` with ArviZ 0.23, a `DataTree` with ArviZ 1.x."""

LooResult: TypeAlias = Any
"""What `az.loo` returns: an `ELPDData`, which is a Series in ArviZ 0.23 and a dataclass in 1.x."""

BambiPart: TypeAlias = Any
"""A term of a Bambi model, or a parameter of its likelihood."""
