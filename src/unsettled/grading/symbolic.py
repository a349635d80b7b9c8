"""Compare what the bounded arithmetic cannot: sums, limits, matrix products, and numbers of extreme size.

Only the child process imports this, because nothing here is sure to end.
"""

import functools
import logging
import re
from fractions import Fraction
from typing import Any

import sympy
from latex2sympy2_extended.latex2sympy2 import ConversionConfig, latex2sympy
from math_verify import verify
from sympy.core.evalf import PrecisionExhausted
from sympy.core.function import AppliedUndef
from sympy.parsing import sympy_parser

from unsettled.grading import numeric
from unsettled.grading.expressions import Tree

Expr = Any

HUGE_BITS = 2**20
_ROOT_BITS = 2**12  # beyond this, sympy takes minutes to look for factors under a root
_DIGITS = 5000
_POINTS = 6
_STEP = 1009
_CONSTANTS = {"\\pi": sympy.pi, "e": sympy.E, "i": sympy.I}
_OPERATIONS = {"add": sympy.Add, "mul": sympy.Mul, "pow": sympy.Pow, "abs": sympy.Abs}
_COUNTING = (sympy.factorial, sympy.factorial2, sympy.binomial)
_MATHEMATICS = re.compile(r"[a-zA-Z0-9\\ +\-*/^_=.,!&|(){}\[\]]+")

logging.getLogger("math_verify").setLevel(logging.CRITICAL)  # it warns that its own time limit is off


def forbid_python() -> None:
    """sympy turns strings into expressions with `eval`. Read only names and numerals, and without it."""

    def name_or_numeral(text: str, *_: object, **__: object) -> Expr:
        return sympy.Symbol(text) if text.isidentifier() else sympy.Rational(Fraction(text))

    sympy_parser.parse_expr = name_or_numeral


def same(left: Tree, right: Tree) -> bool:
    try:
        return numeric.same(left, right)
    except numeric.Undecided:
        pass
    try:
        return _same_expression(_expression(left), _expression(right))
    except MemoryError:
        raise
    except Exception:  # the parser raises plain Exception, and sympy many kinds, on text that means nothing
        return False


def _same_expression(left: Expr, right: Expr) -> bool:
    if left.is_Matrix or right.is_Matrix:
        return left.shape == right.shape and all(map(_same_expression, left, right))
    if left.has(sympy.nan, sympy.zoo) or right.has(sympy.nan, sympy.zoo):
        return False
    if left == right:
        return True
    difference = left - right
    if difference.is_Rational or difference.has(_Huge):
        return bool(sympy.expand(difference) == 0)
    for point in range(_POINTS if difference.free_symbols else 1):
        values = {
            symbol: sympy.Rational(numeric.sample(symbol.name, point)) for symbol in difference.free_symbols
        }
        try:
            gap = difference.evalf(15, subs=values, maxn=_DIGITS if not values else 100, strict=True)
        except PrecisionExhausted:  # no digit of the difference could be told from zero
            continue
        if gap.is_number and gap.is_zero is False:
            return False
    # The tolerances of math-verify can do no harm now: a measurable difference has been ruled out.
    return bool(verify(difference, sympy.S.Zero, timeout_seconds=None) or difference.equals(0))


class _Huge(sympy.Symbol):
    """A number too large to write out, kept as an unknown that is named after how it is made."""


@functools.lru_cache(maxsize=2**12)
def _expression(tree: Tree) -> Expr:
    if isinstance(tree, Fraction):
        return sympy.Rational(tree)
    if isinstance(tree, str):
        return _CONSTANTS[tree] if tree in _CONSTANTS else sympy.Symbol(tree, real=True)
    operation, *operands = tree
    if operation == "latex":
        return _from_latex(operands[0])
    arguments = [_expression(operand) for operand in operands]
    if operation == "elsewhere":
        return arguments[0].xreplace({x: sympy.Symbol(f"{x}*", real=True) for x in arguments[0].free_symbols})
    return _guarded(_OPERATIONS.get(operation) or getattr(sympy, operation), arguments)


def _from_latex(text: str) -> Expr:
    text = re.sub(r"(?<=\)) ?(?=\()", "*", text.replace("\\bmod", "\\mod"))  # it would read (2)(3) as 2 + 3
    if not _MATHEMATICS.fullmatch(text):
        raise ValueError("not mathematics")
    config = ConversionConfig(lowercase_symbols=False)
    parsed = latex2sympy(text, is_real=True, normalization_config=None, conversion_config=config)
    if parsed.has(AppliedUndef):
        raise ValueError("an unknown function")
    result = _evaluated(parsed).doit()
    return result.xreplace({x: _expression(x.name) for x in result.free_symbols if not isinstance(x, _Huge)})


def _evaluated(parsed: Expr) -> Expr:
    """The parser leaves arithmetic undone. Do it from the leaves up, so that each step is guarded."""
    if parsed.is_Matrix or not parsed.args:
        return parsed
    return _guarded(parsed.func, [_evaluated(argument) for argument in parsed.args])


def _guarded(function: Any, arguments: list[Expr]) -> Expr:
    if function is sympy.Pow:
        base, exponent = arguments
        if base.is_number and base not in (0, 1, -1) and exponent.is_number:
            size = max(base.p.bit_length(), base.q.bit_length()) if base.is_Rational else 1
            if abs(exponent.evalf()) * size > HUGE_BITS and abs(base) != 1:
                return _huge_power(base, exponent)
            if size > _ROOT_BITS and exponent.is_Rational and not exponent.is_Integer and base.is_positive:
                (top, exact), (bottom, also) = (
                    sympy.integer_nthroot(n, exponent.q) for n in (base.p, base.q)
                )
                return (
                    sympy.Rational(top, bottom) ** exponent.p
                    if exact and also
                    else _huge("root", base, exponent)
                )
        if base.is_negative and exponent.is_Rational and exponent.q % 2:  # a real odd root
            return (-1) ** exponent.p * (-base) ** exponent
    elif function in _COUNTING and arguments[0].is_Integer:
        top = arguments[0]
        factors = min(arguments[1], top - arguments[1]) if function is sympy.binomial else top
        if factors * top.p.bit_length() > HUGE_BITS:
            return _huge(function.__name__, top, factors)
    return function(*arguments)


def _huge_power(base: Expr, exponent: Expr) -> Expr:
    if base.is_negative and exponent.is_Integer:
        return (-1) ** (exponent % 2) * _huge_power(-base, exponent)
    if base.is_Integer and (power := sympy.perfect_power(base)):
        base, exponent = sympy.Integer(power[0]), power[1] * exponent
    if exponent.is_negative:
        return 1 / _huge_power(base, -exponent)
    # A small part of the power is kept as a number, so that 2 * 2^n and 2^(n + 1) share their unknown.
    rest = (exponent + _STEP // 2) % _STEP - _STEP // 2 if exponent.is_Integer else 0
    return _huge("pow", base, exponent - rest) * base**rest


@functools.cache
def _huge(*recipe: object) -> Expr:
    return _Huge(f"huge{_huge.cache_info().currsize}", positive=True, integer=True)
