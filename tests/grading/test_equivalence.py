import json
import random
import re
from fractions import Fraction
from pathlib import Path

import pytest
import sympy
from hypothesis import given
from hypothesis import strategies as st

from unsettled.grading import equivalence, numeric
from unsettled.grading.equivalence import MAX_CHARACTERS
from unsettled.grading.expressions import MAX_DEPTH
from unsettled.grading.grader import Outcome, grade


def load_cases():
    kinds = {}
    for line in Path(__file__).with_name("cases.txt").read_text(encoding="utf-8").splitlines()[1:]:
        if heading := re.fullmatch(r"\[(\w+)\]", line):
            cases = kinds[heading[1]] = []
        else:
            reference, sign, answer = re.split(" (==|!=) ", line)
            cases.append((reference, answer, sign == "=="))
    return kinds


CASES = load_cases()


def misjudged(cases):
    outcomes = grade([(reference, answer) for reference, answer, _ in cases], timeout_s=10)
    return [
        (case, outcome)
        for case, outcome in zip(cases, outcomes, strict=True)
        if outcome != (Outcome.equal if case[2] else Outcome.unequal)
    ]


@pytest.mark.parametrize("kind", CASES)
def test_each_kind_of_answer(kind):
    assert misjudged(CASES[kind]) == []


def test_public_hard_cases(public_data):
    rows = map(json.loads, (public_data / "grading_cases.jsonl").read_text(encoding="utf-8").splitlines())
    assert misjudged([(row["reference"], row["answer"], row["equal"]) for row in rows]) == []


def test_order_changes_nothing():
    cases = [case for kind in CASES.values() for case in kind]
    random.Random(0).shuffle(cases)
    assert misjudged(cases) == []


def test_an_empty_answer_is_never_right():
    assert misjudged([("", "", False), ("0", " ", False), (" ", "0", False)]) == []


def test_limits_on_length_and_nesting():
    def nested(depth):
        return "{" * depth + "7" + "}" * depth

    at_limit = "7." + "0" * (MAX_CHARACTERS - 2)
    cases = [("7", at_limit, True), ("7", at_limit + "0", False), (at_limit * 9, at_limit * 9, True)]
    cases += [("7", nested(MAX_DEPTH), True), ("7", nested(MAX_DEPTH + 1), False)]
    assert misjudged(cases) == []


@pytest.mark.parametrize(
    "piece",
    ["-", "2^", "\\sqrt", "\\sin ", "|", "1,", "x=", "\\pm1", "9!", "\\text{a}", "(A) ", "=", "a ", "°"],
)
def test_a_long_repetition_gets_a_verdict(piece):
    answer = piece * (MAX_CHARACTERS // len(piece) - 1) + "3"
    assert grade([("\\frac{1}{977}", answer)], timeout_s=10) == [Outcome.unequal]


PIECES = r"""0 1 2 25 000 .5 x y e i A , ; = < > + - * / ^ _ ! | ( ) [ ] { } \{ \} \frac \sqrt \sin \log \pi
\infty \pm \cup \in \le \ne \approx \text{ cm or and % °
\$ : & \\ \begin{pmatrix} \end{pmatrix} \overline « ² ٣"""
soup = st.lists(st.sampled_from([*PIECES.split(), " "]), max_size=9).map("".join)


@given(st.lists(soup | st.text(max_size=12), min_size=2, max_size=12))
def test_any_text_gets_a_verdict_or_is_passed_on(texts):
    for reference in texts:
        for answer in texts:
            try:
                verdict = equivalence.equal(reference, answer, numeric.same)
            except numeric.Undecided:
                continue
            assert verdict in (True, False)
            assert verdict or reference != answer or not answer.strip()


@given(st.fractions(max_denominator=999), st.fractions(max_denominator=999))
def test_fractions_are_equal_exactly_when_their_values_are(a, b):
    def latex(value, scale):
        return f"\\dfrac{{{value.numerator * scale}}}{{{value.denominator * scale}}}"

    nearby = a + Fraction(1, 10**40)
    cases = [(str(a), latex(a, 3), True), (str(a), latex(b, 2), a == b), (str(a), latex(nearby, 1), False)]
    assert misjudged(cases) == []


x, y = sympy.symbols("x y")
expressions = st.recursive(
    st.sampled_from([x, y, sympy.pi, sympy.I, sympy.sqrt(2), sympy.Rational(-2, 3), sympy.Integer(5)]),
    lambda inner: st.tuples(inner, inner).flatmap(
        lambda pair: st.sampled_from([pair[0] + pair[1], pair[0] * pair[1], (pair[0] - pair[1]) ** 2])
    ),
    max_leaves=6,
)


@given(expressions)
def test_our_parser_reads_what_sympy_prints(expression):
    printed, expanded = sympy.latex(expression), sympy.expand(expression)
    cases = [(printed, sympy.latex(expanded), True), (printed, sympy.latex(expanded + 1), False)]
    assert misjudged(cases) == []
