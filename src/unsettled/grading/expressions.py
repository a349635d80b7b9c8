"""Parse everyday mathematics into a tree, hundreds of times faster than a full LaTeX grammar does.

A tree is a Fraction, a name, or (operation, *operands). Text with a command in `LIBRARY_COMMANDS` becomes
("latex", text), which only the child process reads.
"""

import functools
import re
from fractions import Fraction
from typing import Any

from unsettled.grading.spelling import FUNCTIONS, GREEK, TRIGONOMETRIC

Tree = Fraction | str | tuple[Any, ...]

MAX_DEPTH = 32
CONSTANTS = ("\\pi", "e", "i")
LIBRARY_COMMANDS = re.compile(
    r"\\(?:sum|prod|int|lim|gcd|lcm|max|min|det|b?mod|begin|Gamma(?=\()|(?:sin|cos|tan)h)(?![a-zA-Z])"
)
_TOKEN = re.compile(
    r"(?P<repeating>\d*\.\d*(?:\\(?:overline|bar|dot) ?(?:\{\d+\}|\d)|(?<=\.)\d+…))"
    r"|(?P<number>(?:[1-9]\d{0,2}(?:,\d{3})+(?!\d)|\d+)(?:\.\d+)?|\.\d+)(?:[eE](?P<exponent>[-+]?\d+))?"
    r"|«[a-zA-Z]»|«\w+»|\\[a-zA-Z]+|\\.|!!|\S"
)
_MIXED = re.compile(r"(\d+)(?: ?\\frac\{ ?(\d+) ?\} ?\{ ?(\d+) ?\}| (\d+)/(\d+)(?![\d.]))")
_SYMBOLS = {f"\\{spelling}" for name in GREEK.values() for spelling in (name, name.title())} | {"\\ell"}
_ACCENTS = {"\\vec", "\\hat", "\\bar", "\\overline", "\\tilde", "\\mathbb", "\\mathcal"}
_FUNCTIONS = {f"\\{name}": name.replace("arc", "a") for name in FUNCTIONS}
_BRACKETS = {"(": ")", "[": "]", "{": "}", "|": "|", "\\lfloor": "\\rfloor", "\\lceil": "\\rceil"}
_BRACKET_OPERATIONS = {"|": "abs", "\\lfloor": "floor", "\\lceil": "ceiling"}
_AFTER_PRODUCT = {"", "+", "-", "*", "/", ":", ",", ")", "]", "}", "\\rfloor", "\\rceil"}
_MINUS_ONE = Fraction(-1)


class _Malformed(Exception):
    pass


@functools.lru_cache(maxsize=2**14)
def parse(text: str) -> Tree | None:
    """The tree of canonical text, or None if it is not an expression."""
    if LIBRARY_COMMANDS.search(text):
        return ("latex", text)
    parser = _Parser(text)
    try:
        tree = parser.sum()
        parser.expect("")
    except (_Malformed, ZeroDivisionError):
        return None
    return tree


def names(tree: Tree) -> set[str]:
    """The variables in a tree."""
    if isinstance(tree, tuple):
        return set().union(*map(names, tree[1:])) if tree[0] != "latex" else set()
    return {tree} if isinstance(tree, str) and tree not in CONSTANTS else set()


def negative(tree: Tree) -> Tree:
    return -tree if isinstance(tree, Fraction) else ("mul", _MINUS_ONE, tree)


def _joined(operation: str, operands: list[Tree]) -> Tree:
    return operands[0] if len(operands) == 1 else (operation, *operands)


def _repeating(text: str) -> Fraction:
    """0.1\\overline{6}, or 0.1666… where the repeat is plain to see."""
    match = re.fullmatch(r"(\d*)\.(\d*)\D+(\d+)\}?", text) or re.fullmatch(
        r"(\d*)\.(\d{0,9}?)(\d{1,9}?)\3+(?<=\d{3})…", text
    )
    if not match:
        raise _Malformed
    whole, fixed, period = match.groups()
    return (int(whole + fixed or 0) + Fraction(int(period), 10 ** len(period) - 1)) / 10 ** len(fixed)


class _Parser:
    def __init__(self, text: str) -> None:
        self.text = text
        self.matches = list(_TOKEN.finditer(text))
        self.tokens = [match[0] for match in self.matches] + ["", ""]
        self.at = self.depth = 0
        self.closer = ""
        self.in_angle = False

    @property
    def next(self) -> str:
        return self.tokens[self.at]

    def take(self, *wanted: str) -> str:
        token = self.next
        if token not in wanted:
            return ""
        self.at += 1
        return token

    def expect(self, token: str) -> None:
        if self.next != token:
            raise _Malformed
        self.at += 1

    def at_number(self) -> bool:
        return bool(self.next) and self.matches[self.at].lastgroup is not None

    def sum(self) -> Tree:
        terms = [self.term()]
        while self.next in ("+", "-"):
            terms.append(self.term())
        return _joined("add", terms)

    def term(self) -> Tree:
        """Products and quotients run left to right, so 1/2x is x/2."""
        factors = [self.signed()]
        while True:
            if sign := self.take("*", "/", ":"):
                factors.append(self.signed() if sign == "*" else ("pow", self.signed(), _MINUS_ONE))
            elif self.continues():
                factors.append(self.power())
            else:
                return _joined("mul", factors)

    def continues(self) -> bool:
        """Does another factor follow with no sign between? "not 8" and "1 2" are no products."""
        if self.at_number() and self.tokens[self.at - 1] not in (")", "}", "!"):
            raise _Malformed
        return self.next not in _AFTER_PRODUCT and self.next != self.closer

    def signed(self) -> Tree:
        minus = False
        while sign := self.take("+", "-"):
            minus ^= sign == "-"
        tree = self.mixed_number() or self.power()
        return negative(tree) if minus else tree

    def mixed_number(self) -> Fraction | None:
        match = _MIXED.match(self.text, self.matches[self.at].start()) if self.next.isdigit() else None
        if not match:
            return None
        whole, top, bottom = (int(part) for part in match.groups() if part)
        if not 0 < top < bottom or self.text[match.end() :].lstrip().startswith("^"):
            return None
        while self.next and self.matches[self.at].start() < match.end():
            self.at += 1
        return whole + Fraction(top, bottom)

    def power(self) -> Tree:
        tree = self.atom()
        for _ in range(4):  # more marks than this on one operand are left over, and so malformed
            mark = self.take("^", "!", "!!", "°", "%")
            if mark == "^":
                tree = ("pow", tree, self.exponent())
            elif mark == "%":
                tree = ("mul", tree, Fraction(1, 100))
            elif mark == "°":
                tree = ("mul", tree, "\\pi", Fraction(1, 180)) if self.in_angle else tree
            elif mark:
                tree = ("factorial" if mark == "!" else "factorial2", tree)
            else:
                break
        return tree

    def exponent(self) -> Tree:
        minus = self.take("+", "-") == "-"
        tree = self.atom()
        if self.take("^"):
            self.depth += 1
            tree = ("pow", tree, self.exponent())
            self.depth -= 1
        return negative(tree) if minus else tree

    def atom(self) -> Tree:
        if not self.next or self.depth > MAX_DEPTH:
            raise _Malformed
        self.depth += 1
        self.at += 1
        tree = self.operand(self.matches[self.at - 1])
        self.depth -= 1
        return tree

    def operand(self, match: re.Match[str]) -> Tree:
        token = match[0]
        if match["repeating"]:
            return _repeating(token)
        if match["number"]:
            number = Fraction(match["number"].replace(",", ""))
            exponent = match["exponent"]
            return ("mul", number, ("pow", Fraction(10), Fraction(exponent))) if exponent else number
        if token in _BRACKETS:
            outer, self.closer = self.closer, _BRACKETS[token]
            tree = self.sum()
            self.expect(self.closer)
            self.closer = outer
            return (_BRACKET_OPERATIONS[token], tree) if token in _BRACKET_OPERATIONS else tree
        if token == "\\frac":
            return ("mul", self.atom(), ("pow", self.atom(), _MINUS_ONE))
        if token == "\\binom":
            return ("binomial", self.atom(), self.atom())
        if token == "\\sqrt":
            degree = self.atom() if self.next == "[" else Fraction(2)
            return ("pow", self.atom(), ("pow", degree, _MINUS_ONE))
        if token in _FUNCTIONS:
            return self.function(_FUNCTIONS[token])
        if token == "\\overline" and "i" in self.tokens:
            return ("conjugate", self.atom())
        if token in _ACCENTS:
            return self.variable(token + self.verbatim())
        letter = token.strip("«»")
        if token in _SYMBOLS or (len(letter) == 1 and letter.isalpha()):
            return self.variable("x" if letter == "X" and "x" not in self.tokens else letter)
        raise _Malformed

    def function(self, name: str) -> Tree:
        base = self.atom() if name == "log" and self.take("_") else Fraction(10)
        exponent = self.exponent() if self.take("^") else None
        if exponent == _MINUS_ONE and name in TRIGONOMETRIC:
            name, exponent = f"a{name}", None
        outer, self.in_angle = self.in_angle, name in TRIGONOMETRIC
        if self.next in ("(", "{"):
            factors = [self.atom()]
        else:
            factors = [self.signed()]
            while self.continues() and self.next not in _FUNCTIONS:
                factors.append(self.power())
        self.in_angle = outer
        tree: Tree = ("log" if name == "ln" else name, _joined("mul", factors))
        if name == "log":
            tree = ("mul", tree, ("pow", ("log", base), _MINUS_ONE))
        elif name == "exp":
            tree = ("pow", "e", _joined("mul", factors))
        return tree if exponent is None else ("pow", tree, exponent)

    def variable(self, name: str) -> Tree:
        """A letter with its subscript and primes. A call such as f(x) or P(0) is one unknown too."""
        if self.take("_"):
            name += f"_{self.verbatim()}"
        while self.take("'"):
            name += "'"
        if self.next == "(" and name not in CONSTANTS:
            start, call = self.at, self.verbatim()
            if choose := re.fullmatch(r"C\((\d+),(\d+)\)", name + call):
                return ("binomial", Fraction(choose[1]), Fraction(choose[2]))
            if name[0] in "fg" or "," in call or call[1:-1].isdigit():
                return name + call
            self.at = start
        return name

    def verbatim(self) -> str:
        """The next token or group as text, without its braces."""
        start, depth = self.at, 0
        while self.at == start or depth > 0:
            if not self.next:
                raise _Malformed
            depth += (self.next in ("(", "{")) - (self.next in (")", "}"))
            self.at += 1
        text = "".join(self.tokens[start : self.at])
        return text[1:-1] if text[0] == "{" else text
