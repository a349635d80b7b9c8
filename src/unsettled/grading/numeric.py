"""Compare expressions by value: exactly where they are rational, else to about a hundred digits.

Every step is bounded, so this runs in the caller's process. What lies outside the bounds is `Undecided`.
"""

import functools
import hashlib
import math
from collections.abc import Callable
from fractions import Fraction
from typing import Any, NamedTuple

import mpmath

from unsettled.grading.expressions import Tree, names

Number = Any  # a Fraction, or an mpmath real or complex

EXACT_BITS = 2**15
RANGE_BITS = 128  # Inexact values stay within 2^±128, so no term can vanish in a sum at this precision.
NOISE_BITS = 320
_mp = mpmath.MPContext()
_mp.prec = 512
_CONSTANTS = {"\\pi": +_mp.pi, "e": +_mp.e, "i": _mp.mpc(0, 1)}
_EXACT: dict[str, Callable[[Fraction], Fraction | int]] = {
    "abs": abs,
    "floor": math.floor,
    "ceiling": math.ceil,
}
_MPMATH_NAMES = {"abs": "fabs", "ceiling": "ceil", "factorial2": "fac2", "conjugate": "conj"}

# Where variables are tried: (low, high, sign), with sign 0 for a different one for each variable.
_REGIONS = ((1, 2, 1), (0, 1, 1), (2, 9, 1), (0, 3, -1), (0, 1, 0), (1, 9, 0), (1, 9, 0), (0, 3, 0))
_FAR_REGIONS = ((10**4, 10**5, 1), (10**4, 10**5, -1))  # these tell |x - 100| from 100 - x
_WHOLE_POINTS = 4  # these tell (-1)^n from 1
POINTS = len(_REGIONS) + _WHOLE_POINTS + len(_FAR_REGIONS)


class Undecided(Exception):
    """The comparison needs the child process."""


class _Value(NamedTuple):
    number: Number
    in_domain: bool  # no root or logarithm was taken of a negative number


def same(left: Tree, right: Tree) -> bool:
    """Do they agree somewhere, and at every point tried where both are defined?"""
    if isinstance(left, Fraction) and isinstance(right, Fraction):
        return left == right
    agreed = False
    for point in range(POINTS if names(left) or names(right) else 1):
        try:
            a, b = _value(left, point), _value(right, point)
            if a is None or b is None:
                continue
            close = _close(a.number, b.number)
        except Undecided:
            if agreed and point >= len(_REGIONS):
                continue
            raise
        if not close and a.in_domain and b.in_domain:
            return False
        agreed |= close
    return agreed


def real_constant(tree: Tree) -> Fraction | None:
    """A rational that orders like the tree's value, and is the same for equal values."""
    value = None if names(tree) else _value(tree, 0)
    if value is None or value.number.imag:
        return None
    scale = 2 ** (2 * RANGE_BITS)
    return Fraction(int(_mp.nint(_inexact(value.number) * scale)), scale)


@functools.lru_cache(maxsize=2**12)
def sample(name: str, point: int) -> Fraction:
    """The value a variable takes at a point. It depends on nothing else."""
    bits = int.from_bytes(hashlib.blake2b(f"{name} {point}".encode(), digest_size=4).digest())
    regions = point - len(_REGIONS)
    if 0 <= regions < _WHOLE_POINTS:
        return Fraction(2 + 2 * (bits % 5) + (point if regions < 2 else bits >> 8) % 2)
    low, high, sign = _REGIONS[point] if regions < 0 else _FAR_REGIONS[regions - _WHOLE_POINTS]
    return (sign or (-1) ** (bits & 1)) * (low + (high - low) * Fraction(bits >> 1, 2**31 - 1))


def _close(a: Number, b: Number) -> bool:
    if isinstance(a, Fraction) and isinstance(b, Fraction):
        return a == b
    return bool(_mp.mag(_inexact(a) - _inexact(b)) < -NOISE_BITS)


@functools.lru_cache(maxsize=2**12)
def _value(tree: Tree, point: int) -> _Value | None:
    evaluation = _Evaluation(point)
    try:
        return _Value(evaluation.of(tree), evaluation.in_domain)
    except (ZeroDivisionError, ValueError):  # mpmath raises ValueError at a pole
        return None


def _bits(number: Fraction) -> int:
    return max(number.numerator.bit_length(), number.denominator.bit_length())


def _inexact(number: Number) -> Number:
    if isinstance(number, Fraction):
        number = _mp.mpf(number.numerator) / number.denominator
    if number and abs(_mp.mag(number)) > RANGE_BITS:
        raise Undecided
    return number


def _settled(number: Number) -> Number:
    """Rounding noise removed, so that sin(pi) is 0 and the floor of sqrt(2)^2 is 2."""
    if not _mp.isfinite(number):
        raise ZeroDivisionError
    if _mp.mag(number.imag) >= -NOISE_BITS:
        return _inexact(number)
    if _mp.mag(number) > RANGE_BITS:
        raise Undecided
    whole = _mp.nint(number.real)
    return Fraction(int(whole)) if _mp.mag(number.real - whole) < -NOISE_BITS else _inexact(number.real)


def _is_whole(number: Number) -> bool:
    return isinstance(number, Fraction) and number.denominator == 1


class _Evaluation:
    def __init__(self, point: int) -> None:
        self.point = point
        self.suffix = ""
        self.in_domain = True

    def of(self, tree: Tree) -> Number:
        if isinstance(tree, Fraction):
            return tree
        if isinstance(tree, str):
            return _CONSTANTS[tree] if tree in _CONSTANTS else sample(tree + self.suffix, self.point)
        operation, *operands = tree
        if operation == "latex":
            raise Undecided
        if operation == "elsewhere":  # the same expression in a second set of variables
            self.suffix = "*"
            number = self.of(operands[0])
            self.suffix = ""
            return number
        numbers = [self.of(operand) for operand in operands]
        if operation in ("add", "mul"):
            return functools.reduce(functools.partial(self.combine, operation), numbers)
        return self.power(*numbers) if operation == "pow" else self.function(operation, numbers)

    def combine(self, operation: str, a: Number, b: Number) -> Number:
        if isinstance(a, Fraction) and isinstance(b, Fraction):
            if _bits(a) + _bits(b) > EXACT_BITS:
                raise Undecided
            return a + b if operation == "add" else a * b
        a, b = _inexact(a), _inexact(b)
        return _settled(a + b if operation == "add" else a * b)

    def power(self, base: Number, exponent: Number) -> Number:
        if isinstance(base, Fraction) and _is_whole(exponent):
            if base not in (0, 1, -1) and _bits(base) * abs(exponent) > EXACT_BITS:
                raise Undecided
            return base ** int(exponent)
        if not base:
            return Fraction(0) ** (1 if exponent.real > 0 else -1)
        negative = not base.imag and base.real < 0
        if negative and isinstance(exponent, Fraction) and exponent.denominator % 2:  # a real odd root
            return (-1) ** (exponent.numerator % 2) * self.power(-base, exponent)
        self.in_domain &= not negative
        logarithm = _mp.log(_inexact(base)) * _inexact(exponent)
        if abs(logarithm.real) > RANGE_BITS:
            raise Undecided
        return _settled(_mp.exp(logarithm))

    def function(self, name: str, numbers: list[Number]) -> Number:
        first = numbers[0]
        if isinstance(first, Fraction) and name in _EXACT:
            return Fraction(_EXACT[name](first))
        if name in ("factorial", "factorial2", "binomial"):
            if any(abs(number) > EXACT_BITS // 12 for number in numbers):
                raise Undecided
            if all(_is_whole(number) and number >= 0 for number in numbers):
                if name == "binomial":
                    return Fraction(math.comb(*map(int, numbers)))
                return Fraction(math.prod(range(int(first), 0, -1 if name == "factorial" else -2)))
        if abs(first.imag) > RANGE_BITS and name != "abs":
            raise Undecided
        function = getattr(_mp, _MPMATH_NAMES.get(name, name))
        result = _settled(function(*map(_inexact, numbers)))
        self.in_domain &= bool(first.imag or not result.imag)
        return result
