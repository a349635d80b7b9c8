"""Compare sets of real numbers, written as intervals, unions or inequalities."""

import itertools
import math
import operator
from collections.abc import Callable
from fractions import Fraction

from unsettled.grading import numeric
from unsettled.grading.expressions import names, parse
from unsettled.grading.forms import Form, Group, Quantity, Relation
from unsettled.grading.spelling import squeeze

Point = Fraction | float
Test = Callable[[Point], bool]

_INFINITIES = {"\\infty": math.inf, "+\\infty": math.inf, "-\\infty": -math.inf}
_ORDERS = {
    **{"<": operator.lt, "\\le": operator.le, ">": operator.gt, "\\ge": operator.ge},
    **{"=": operator.eq, "\\ne": operator.ne},
}


class _NoRegion(Exception):
    pass


def same_region(left: Form, right: Form) -> bool:
    """Membership can change only at an endpoint, so it is enough to try each one and a point in each gap."""
    reader = _Reader()
    try:
        in_left, in_right = reader.test(left), reader.test(right)
    except _NoRegion:
        return False
    points = reader.trial_points()
    inside = [in_left(point) for point in points]
    return len(reader.variables) <= 1 and any(inside) and inside == [in_right(point) for point in points]


class _Reader:
    def __init__(self) -> None:
        self.endpoints: set[Fraction] = set()
        self.variables: set[str] = set()

    def trial_points(self) -> list[Fraction]:
        ends = sorted(self.endpoints) or [Fraction(0)]
        return [ends[0] - 1, *ends, ends[-1] + 1, *((a + b) / 2 for a, b in itertools.pairwise(ends))]

    def test(self, form: Form) -> Test:
        match form:
            case Relation(("\\in",), (variable, members)) if self.bound(variable) is None:
                return self.test(members)
            case Relation(signs, sides) if "\\in" not in signs:
                return self.chain(signs, [self.bound(side) for side in sides])
            case Group("()" | "(]" | "[)" | "[]" as kind, (low, high)):
                start, end = self.point(low), self.point(high)
                if start <= end:
                    return self.chain(
                        tuple("<" if mark in "()" else "\\le" for mark in kind), [start, None, end]
                    )
            case Group("{}", items):
                return {self.point(item) for item in items}.__contains__
            case Group("cup" | "or" | "cap" | "setminus" | "," as kind, items):
                first, *rest = tests = [self.test(item) for item in items]
                if kind == "setminus":
                    return lambda x: first(x) and not any(test(x) for test in rest)
                # "x > 1, x < 6" must both hold. "x < 1, x > 6" cannot, so that comma means "or".
                conditions = kind == "," and all(isinstance(item, Relation) for item in items)
                conditions = conditions and any(all(test(x) for test in tests) for x in self.trial_points())
                combine = all if kind == "cap" or conditions else any
                return lambda x: combine(test(x) for test in tests)
        raise _NoRegion

    def chain(self, signs: tuple[str, ...], bounds: list[Point | None]) -> Test:
        """1 < x <= 2, with None where the variable stands."""
        if bounds.count(None) != 1:
            raise _NoRegion
        steps = list(zip(signs, itertools.pairwise(bounds), strict=True))
        return lambda x: all(
            _ORDERS[sign](x if a is None else a, x if b is None else b) for sign, (a, b) in steps
        )

    def bound(self, form: Form) -> Point | None:
        tree = parse(form.text) if isinstance(form, Quantity) else None
        if isinstance(tree, str) and names(tree):
            self.variables.add(tree)
            return None
        return self.point(form)

    def point(self, form: Form) -> Point:
        if not isinstance(form, Quantity):
            raise _NoRegion
        if infinity := _INFINITIES.get(squeeze(form.text)):
            return infinity
        tree = parse(form.text)
        try:
            value = None if tree is None else numeric.real_constant(tree)
        except numeric.Undecided:
            value = None
        if value is None:
            raise _NoRegion
        self.endpoints.add(value)
        return value
