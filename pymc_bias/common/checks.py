"""Checks of option values."""

import math
from collections.abc import Collection
from numbers import Integral, Real
from typing import TypeVar, cast

import numpy as np

from pymc_bias.common.errors import InputError, listing

RandomSeed = int | np.random.Generator | None
Choice = TypeVar("Choice")


def check_choice(name: str, value: Choice, choices: Collection[object]) -> Choice:
    """Return the choice as a plain Python value, so that `np.False_` comes back as `False`."""
    plain = value.item() if isinstance(value, np.generic) else value
    for choice in choices:
        if isinstance(plain, type(choice)) and plain == choice:
            return cast(Choice, choice)
    raise InputError(f"{name}={plain!r} is not known. Use one of {listing(choices)}.")


def check_count(name: str, value: object, *, least: int = 1) -> int:
    """Return a whole number as an int, so that 1e9 is as good as 10**9."""
    if isinstance(value, Real) and not isinstance(value, bool):
        number = float(value)
        if number.is_integer() and number >= least:
            return int(number)
    raise InputError(f"{name} must be a whole number, at least {least}; got {value!r}.")


def check_between(
    name: str, value: object, low: float = 0, high: float = math.inf, *, allow_low: bool = False
) -> float:
    if isinstance(value, Real) and (low < float(value) < high or (allow_low and value == low)):
        return float(value)
    lower = f"at least {low}" if allow_low else f"above {low}"
    upper = "" if high == math.inf else f" and below {high}"
    raise InputError(f"{name} must be a finite number {lower}{upper}; got {value!r}.")


def integer_seed(random_seed: RandomSeed) -> int:
    """One integer that can be stored and sent to workers."""
    if isinstance(random_seed, Integral):
        return check_count("random_seed", int(random_seed) % 2**53, least=0)
    return int(np.random.default_rng(random_seed).integers(2**32))
