"""What counts as equal. Both processes use these rules, each with its own way to compare expressions."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from fractions import Fraction

from unsettled.grading import units
from unsettled.grading.expressions import Tree, names, negative, parse
from unsettled.grading.extraction import collapse
from unsettled.grading.forms import Either, Form, Group, Literal, Matrix, Quantity, Relation
from unsettled.grading.reading import read
from unsettled.grading.regions import same_region
from unsettled.grading.spelling import squeeze

MAX_CHARACTERS = 2000

_PLAIN = re.compile(r"-?(?:[0-9]+(?:\.[0-9]+)?|\.[0-9]+)")
_BRACKETS = ("()", "(]", "[)", "[]")
_LISTS = (",", "or")
_UNORDERED = (*_LISTS, "{}")
_MIRRORED = {">": "<", "\\ge": "\\le"}


def equal(reference: str, answer: str, same: Callable[[Tree, Tree], bool]) -> bool:
    reference, answer = collapse(reference), collapse(answer)
    if not reference or not answer:
        return False
    if reference == answer:
        return True
    if max(len(reference), len(answer)) > MAX_CHARACTERS:
        return False
    if _PLAIN.fullmatch(reference) and _PLAIN.fullmatch(answer):
        return Fraction(reference) == Fraction(answer)
    return _Judge(same).forms(read(reference), read(answer))


@dataclass(frozen=True)
class _Judge:
    same: Callable[[Tree, Tree], bool]

    def forms(self, reference: Form, answer: Form) -> bool:
        match reference, answer:
            case Either(), Either():
                if type(reference.usual) is type(answer.usual):
                    return self.forms(reference.usual, answer.usual)
                return self.forms(reference.other, answer.usual) or self.forms(reference.usual, answer.other)
            case Either(usual, other), Quantity() | Literal() | Group() | Matrix():
                return self.forms(usual, answer) or self.forms(other, answer)
            case Quantity() | Literal() | Group() | Matrix(), Either(usual, other):
                return self.forms(reference, usual) or self.forms(reference, other)
            case Relation(), Either(Relation() as usual):
                return self.forms(reference, usual)
            case Either(Relation() as usual), Relation():
                return self.forms(usual, answer)
            case Quantity() | Literal(), Quantity() | Literal():
                return units.compatible(reference.unit, answer.unit) and self.leaves(reference, answer)
            case Relation(), Relation():
                return self.relations(reference, answer) or same_region(reference, answer)
            case Group(), Group():
                return self.groups(reference, answer)
            case (Matrix(), Matrix() | Group()) | (Group(), Matrix()):
                return self.in_order(_rows(reference, answer), _rows(answer, reference))
            case (Matrix(text=left), Quantity(right)) | (Quantity(left), Matrix(text=right)):
                return all("\\begin" in text for text in (left, right)) and self.same(
                    ("latex", left), ("latex", right)
                )
            case Relation(), _:
                value = _value(reference, strict=True)
                return same_region(reference, answer) if value is None else self.forms(value, answer)
            case _, Relation():
                value = _value(answer, strict=False)
                return same_region(reference, answer) if value is None else self.forms(reference, value)
            case Group("{}", (only,)), _:
                return self.forms(only, answer)
            case _, Group("{}", (only,)):
                return self.forms(reference, only)
        return False

    def leaves(self, reference: Quantity | Literal, answer: Quantity | Literal) -> bool:
        first, second = (squeeze(form.text).removeprefix("+") for form in (reference, answer))
        if not first or not second:
            return False
        if isinstance(reference, Literal) or isinstance(answer, Literal):
            return first.casefold() == second.casefold()
        if first.isalpha() and second.isalpha():
            if first.casefold() == second.casefold():
                return True
            if units.is_word(first) and units.is_word(second):  # Amy is not May
                return False
        left, right = parse(reference.text), parse(answer.text)
        if left is None or right is None:
            return left is right and first == second
        return self.same(left, right)

    def in_order(self, references: Sequence[Form], answers: Sequence[Form]) -> bool:
        return len(references) == len(answers) and all(map(self.forms, references, answers))

    def groups(self, reference: Group, answer: Group) -> bool:
        kinds = {reference.kind, answer.kind}
        if kinds <= set(_BRACKETS):  # with two items the brackets matter: these may be intervals
            vectors = len(reference.items) > 2 and kinds <= {"()", "[]"}
            return (len(kinds) == 1 or vectors) and self.in_order(reference.items, answer.items)
        if kinds == {"()", ","} or (kinds == {","} and _by_name(reference) != _by_name(answer)):
            if self.in_order(_sorted(reference), _sorted(answer)):
                return True
        elif (kinds <= set(_UNORDERED) or kinds in ({"cup"}, {"cap"})) and self.any_order(reference, answer):
            return True
        if kinds in ({"setminus"}, {":"}) and self.in_order(reference.items, answer.items):
            return True
        items = (*reference.items, *answer.items)
        regional = kinds & {"cup", "cap", "setminus"} or any(map(_is_inequality, items))
        return bool(regional) and same_region(reference, answer)

    def any_order(self, reference: Group, answer: Group) -> bool:
        """Repeats count in a bare list, as roots do, and not in a set."""
        kinds = {reference.kind, answer.kind}
        if "{}" in kinds:
            matches = [[self.forms(left, right) for right in answer.items] for left in reference.items]
            covered = all(map(any, matches)) and all(map(any, zip(*matches, strict=True)))
            return covered and bool(reference.items) == bool(answer.items)
        if len(reference.items) != len(answer.items):
            return False
        if len(kinds) > 1 and any(map(_is_inequality, reference.items)):  # "and" is not "or"
            return False
        unmatched = list(answer.items)
        for item in reference.items:
            partner = next((other for other in unmatched if self.forms(item, other)), None)
            if partner is None:
                return False
            unmatched.remove(partner)
        return True

    def relations(self, reference: Relation, answer: Relation) -> bool:
        if _is_inequality(reference) != _is_inequality(answer):
            return False
        if _is_inequality(reference):
            left, right = _steps(reference), _steps(answer)
            return len(left) == len(right) and any(
                all(
                    a[0] == b[0] and self.multiples(a[1], b[1], a[0] != "\\ne")
                    for a, b in zip(left, order, strict=True)
                )
                for order in (right, right[::-1])
            )
        if _is_arithmetic(reference) or _is_arithmetic(answer):
            first, second = _value(reference, strict=True), _value(answer, strict=False)
            return first is not None and second is not None and self.forms(first, second)
        (name, *_, value), (other_name, *_, other_value) = reference.sides, answer.sides
        graphs = {name, other_name} == {Quantity("y"), Quantity("f(x)")}
        if (graphs or self.forms(name, other_name)) and self.forms(value, other_value):
            return True
        return self.multiples(_difference(name, value), _difference(other_name, other_value), positive=False)

    def multiples(self, left: Tree | None, right: Tree | None, positive: bool) -> bool:
        """Is one a constant multiple of the other? Then f(x) g(y) = f(y) g(x) for all x and y."""
        if left is None or right is None or not names(left) or not names(right):
            return False
        return (
            self.same(("mul", left, ("elsewhere", right)), ("mul", ("elsewhere", left), right))
            and not any(self.same(side, Fraction(0)) for side in (left, right))
            and (not positive or self.same(("mul", ("abs", left), right), ("mul", left, ("abs", right))))
        )


def _tree(form: Form) -> Tree | None:
    if isinstance(form, Either):
        return _tree(form.usual) or _tree(form.other)
    return parse(form.text) if isinstance(form, Quantity) and form.unit in ("", "degree") else None


def _difference(left: Form, right: Form) -> Tree | None:
    first, second = _tree(left), _tree(right)
    return None if first is None or second is None else ("add", first, negative(second))


def _steps(inequality: Relation) -> list[tuple[str, Tree | None]]:
    """Each link of a chain as (sign, d), meaning d < 0, d <= 0 or d != 0."""
    links = zip(inequality.signs, inequality.sides, inequality.sides[1:], strict=False)
    return [
        (_MIRRORED[sign], _difference(b, a)) if sign in _MIRRORED else (sign, _difference(a, b))
        for sign, a, b in links
    ]


def _is_inequality(form: Form) -> bool:
    return isinstance(form, Relation) and not set(form.signs) <= {"=", "\\in"}


def _is_arithmetic(equation: Relation) -> bool:
    """13 - 16 = -3"""
    return all(tree is not None and not names(tree) for tree in map(_tree, equation.sides))


def _is_name(form: Form, strict: bool) -> bool:
    """x, f(2), AB, Area or (x, y). Unless `strict`, also what a problem may ask for, such as a + b."""
    if isinstance(form, Group):
        return all(_is_name(item, strict) for item in form.items)
    if not isinstance(form, Quantity):
        return isinstance(form, Literal) and form.text.isalpha()
    text = re.sub(r"_(?:\{[^{}]*\}|\w+)|(?<=[a-zA-Z'])\([\w,-]*\)|\^\{-1\}", "", squeeze(form.text))
    if strict:
        return re.fullmatch(r"\\?[a-zA-Z]'*|[A-Z][a-zA-Z]+|\\[a-zA-Z]+(?:\{\w+\})?", text) is not None
    if re.search("[-+A-Z]", text):  # x^2 = 4 is an equation still to be solved
        text = re.sub(r"\^(?:\{\d+\}|\d)|\\frac\{1\}", "", text)
    return not re.search(r"\d", text)


def _value(relation: Relation, strict: bool) -> Form | None:
    """What "x = 5" or "2 + 3 = 5" says the answer is. An equation such as 2x + y = 5 is no value."""
    if _is_inequality(relation):
        return None
    first, last = relation.sides[0], relation.sides[-1]
    if _is_name(first, strict or last == Quantity("0")) or _is_arithmetic(relation):
        return last
    tree = _tree(first)
    return first if tree is not None and not names(tree) and _is_name(last, strict=True) else None


def _by_name(group: Group) -> bool:
    """Does it assign different variables, as "x = 1, y = 2" does? Then the order is that of their names."""
    letters = {_label(item).partition("_")[0] for item in group.items}
    return "" not in letters and len(letters) == len(group.items)


def _label(form: Form) -> str:
    named = isinstance(form, Relation) and form.signs[0] == "=" and form.sides[0]
    return named.text if isinstance(named, Quantity) and _is_name(named, strict=True) else ""


def _sorted(group: Group) -> Sequence[Form]:
    return sorted(group.items, key=_label) if _by_name(group) else group.items


def _rows(form: Form, other: Form) -> Sequence[Form]:
    """A matrix as a tuple of rows. Against a tuple, a single row or column is that tuple."""
    if not isinstance(form, Matrix):
        items = form.items if isinstance(form, Group) and form.kind in ("()", "[]") else ()
        return [Group("()", item.items) if isinstance(item, Group) else item for item in items]
    if isinstance(other, Group) and 1 in (len(form.rows), len(form.rows[0])):
        return [cell for row in form.rows for cell in row]
    return [Group("()", row) for row in form.rows]
