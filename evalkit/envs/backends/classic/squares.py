"""Squares of arrays that round as a scalar's ``x**2`` does, which is how Gymnasium's equations take them.

A scalar goes through libm's pow, which now and then differs from the x*x that arrays get, and takes forty times as
long. The two can only differ where the exact square lies close to a rounding tie, so only those need pow.
"""

import sys
from types import ModuleType

import numpy as np

from evalkit.core.spaces import Array

# The pow of glibc and of musl is within 0.512 of the last place for a result of any usual size. Others may not be.
_TIE_MARGIN = 0.02 if sys.platform == "linux" else 0.5
_FEW_VALUES = 1024


def pow2(xp: ModuleType, values: Array) -> Array:
    """The square of a float, or of each value of an array. torch's are plain products."""
    if isinstance(values, float):
        return values**2
    if xp is not np:
        return values * values
    if values.dtype == np.float32:
        return _single_squares(values)
    return np.float_power(values, 2) if len(values) <= _FEW_VALUES else _double_squares(values)


def _double_squares(values: np.ndarray) -> np.ndarray:
    # Rounding drops the lowest 52 or 53 bits of the mantissa's square, so each tie is a multiple of 2**51 there.
    # The sign and the exponent, squared along with it, only reach higher bits.
    bits, margin = values.view(np.uint64), int(_TIE_MARGIN * 2**53)
    near = (((bits * bits + margin) & (2**51 - 1)) < 2 * margin).nonzero()[0]
    squares = values * values
    squares[near] = np.float_power(values[near], 2)
    return squares


def _single_squares(values: np.ndarray) -> np.ndarray:
    exact = np.square(values, dtype=np.float64)
    squares = exact.astype(np.float32)
    near = np.abs(exact - squares) > (0.5 - _TIE_MARGIN) * np.spacing(np.nextafter(squares, 0))
    squares[near] = [value**2 for value in values[near]]  # no array function is sure to call powf
    return squares
