"""Read an answer's shape: a quantity, a list, a tuple, a matrix, a relation, and so on."""

import functools
import itertools
import re

from unsettled.grading import units
from unsettled.grading.expressions import MAX_DEPTH
from unsettled.grading.extraction import last_boxed
from unsettled.grading.forms import Either, Form, Group, Literal, Matrix, Quantity, Relation
from unsettled.grading.literals import literal
from unsettled.grading.spelling import canonical, squeeze

_OPEN = r"\\begin\b|\\langle|\\lfloor|\\lceil|\\\{|[(\[{]"
_CLOSE = r"\\end\b|\\rangle|\\rfloor|\\rceil|\\\}|[)\]}]"
_BRACKET = re.compile(rf"(?P<open>{_OPEN})|(?P<close>{_CLOSE})")
_COMMA = r",? ?(?:«and»|(?<![a-zA-Z\\«])and(?![a-zA-Z]))|[,;]"
_OR = r",? ?(?:«or»|(?<![a-zA-Z\\«])or(?![a-zA-Z]))"
_SIGN = r"[=<>]|\\(?:le|ge|ne|in|approx)(?![a-zA-Z])"
_SET_OPERATIONS = {
    "cup": r"\\cup|(?<=[)\]]) ?U ?(?=[(\[])",
    "setminus": r"\\setminus|-(?= ?\\\{)",
    "cap": r"\\cap",
}
_THOUSANDS = re.compile(r"(?<![\d.])(?:(?<!\d,)|(?=\d+,000))[1-9]\d{0,2}(?:,\d{3})+(?!\d|,\d)")
_ENCLOSED = re.compile(r"(\\\{|\\langle|[(\[{])(.*?)(\\\}|\\rangle|[)\]}])")
_MATRIX = re.compile(
    r"(?P<factor>[^&]*?)\*? ?[(\[]? ?\\begin\{(?:(?:p|small)?matrix\}|array\} ?\{[lcr| ]*\})"
    r"(?P<body>(?:(?!\\begin).)*)\\end\{\w+\} ?[)\]]? ?(?P<transposed>\^\{?(?:«?T»?|\\top)\}?)?"
)


@functools.lru_cache(maxsize=2**14)
def read(answer: str) -> Form:
    text = canonical(last_boxed(answer) or answer)
    depths = _depths(text)
    if min(depths) < 0 or depths[-1] or max(depths) > MAX_DEPTH:
        return literal(text) or Literal(squeeze(text))
    items = _split(text, ",")
    if len(items) > 1 and (joined := _join_thousands(text)) != text:
        number = _form(joined)
        return number if any(re.match(r"0\d\d", item) for item in items) else Either(number, _form(text))
    return _form(text)


def _depths(text: str) -> list[int]:
    return list(
        itertools.accumulate((1 if mark["open"] else -1 for mark in _BRACKET.finditer(text)), initial=0)
    )


def _split(text: str, separator: str, keep: bool = False) -> list[str]:
    """The parts between separators that lie outside all brackets; with `keep`, the separators too."""
    if not re.search(separator, text):
        return [text]
    parts, start, depth = [], 0, 0
    for mark in re.finditer(f"(?P<open>{_OPEN})|(?P<close>{_CLOSE})|{separator}", text):
        if mark.lastgroup:
            depth += 1 if mark["open"] else -1
        elif depth == 0:
            parts += [text[start : mark.start()].strip(), mark[0]][: 1 + keep]
            start = mark.end()
    return [*parts, text[start:].strip()]


def _join_thousands(text: str) -> str:
    """Commas that group digits removed, outside brackets only: (12,102) is a pair."""
    return _THOUSANDS.sub(
        lambda number: number[0] if _depths(text[: number.start()])[-1] else number[0].replace(",", ""), text
    )


def _form(text: str) -> Form:
    for kind, separator in (("or", _OR), (",", _COMMA)):
        if len(_split(text, separator)) > 1:
            return Group(kind, _items(text))
    items = _items(text)
    return items[0] if len(items) == 1 else Group("or", items)


def _items(text: str) -> tuple[Form, ...]:
    first, *rest = (_item(signed) for part in _split(text, f"{_OR}|{_COMMA}") for signed in _both_signs(part))
    if isinstance(first, Relation) and first.signs in (("=",), ("\\ne",)):
        name = first.sides[0]  # in "x = 1, 2" it holds for both
        rest = [item if isinstance(item, Relation) else Relation(first.signs, (name, item)) for item in rest]
    return (first, *rest)


def _both_signs(text: str) -> list[str]:
    """Each ± is free, unless a ∓ ties them together."""
    pieces = re.split(r"\\(pm|mp)(?!od|atrix)", text)
    marks = pieces[1::2]
    if not 0 < len(marks) <= 3 or "\\{" in text:
        return [text]
    choices = list(itertools.product("+-", repeat=len(marks)))
    if "mp" in marks:
        choices = [tuple("+-"[(mark == "mp") ^ flip] for mark in marks) for flip in (0, 1)]
    return ["".join(map(str.__add__, pieces[::2], (*signs, ""))) for signs in choices]


def _item(text: str) -> Form:
    if len(parts := _split(text, _SIGN, keep=True)) > 1:
        return _relation(text, parts[1::2], parts[::2])
    for operation, separator in _SET_OPERATIONS.items():
        if len(parts := _split(text, separator)) > 1:
            return Group(operation, tuple(map(_item, parts)))
    if len(parts := _split(text, ":")) > 2:
        return Group(":", tuple(map(_item, parts)))
    return _matrix(text) or literal(text) or _enclosed(text) or _quantity(text)


def _relation(text: str, signs: list[str], sides: list[str]) -> Form:
    if signs[-1] == "\\approx" and re.search(r"\d|\\pi", sides[-2]) and set(signs[:-1]) <= {"="}:
        signs, sides = signs[:-1], sides[:-1]  # the exact value is the answer, and its rounding a remark
    signs = ["=" if sign == "\\approx" else sign for sign in signs]
    if signs[:1] == ["="] and not sides[0]:
        signs, sides = signs[1:], sides[1:]
    if not all(sides):
        return Literal(squeeze(text))
    return Relation(tuple(signs), tuple(map(_item, sides))) if signs else _item(sides[0])


def _matrix(text: str) -> Form | None:
    match = _MATRIX.fullmatch(text) if text.count("\\begin") == 1 else None
    if not match or len(_split(match["factor"].lstrip("+-"), "[-+]")) > 1:
        return None
    factor = match["factor"].strip()
    factor += "1" if factor in ("", "+", "-") else ""
    lines = [line for line in re.split(r"\\\\(?:\[\w+\])?", match["body"]) if line.strip()]
    cells = [[cell.strip() for cell in line.split("&")] for line in lines]
    rows = tuple(
        tuple(Quantity(cell if factor == "1" else f"({factor})*({cell})") for cell in row) for row in cells
    )
    if len(set(map(len, rows))) != 1:
        return Literal(squeeze(text))
    return Matrix(tuple(zip(*rows, strict=True)) if match["transposed"] else rows, text)


def _enclosed(text: str) -> Form | None:
    match = _ENCLOSED.fullmatch(text)
    if not match:
        return None
    opening, inside, closing = match[1], match[2].strip(), match[3]
    if min(_depths(inside)) < 0:  # (a)(b)
        return None
    kind = (opening + closing).replace("\\langle", "(").replace("\\rangle", ")").replace("\\", "")
    if ", " in inside or ",000" in inside:
        inside = _join_thousands(inside)
    if kind == "{}":
        builder = _split(inside, "[|:]")
        if len(builder) == 2 and re.fullmatch(r"\\?[a-z]+ ?(\\in ?\(-\\infty,\\infty\))?", builder[0]):
            return _form(builder[1])
        items = _items(inside) if inside else ()
        return items[0] if opening == "{" and len(items) == 1 else Group(kind, items)
    if len(parts := _split(inside, "[,;]")) > 1:
        return Group(kind, tuple(map(_item, parts)))
    return _item(inside) if kind in ("()", "[]") else None


def _quantity(text: str) -> Form:
    amount, unit, certain = units.separate(text)
    if unit == "percent":
        return Either(Quantity(amount, unit), Quantity(f"({amount})/100"))
    if unit and (form := _enclosed(amount) or _matrix(amount)) and not isinstance(form, Quantity):
        return form
    if re.fullmatch(r"\d+e[-+]\d", text):  # 2e-1 is 0.2, or twice e less one
        return Either(Quantity(text), Quantity(text.replace("e", " e ")))
    return Quantity(amount, unit) if certain else Either(Quantity(amount, unit), Quantity(text))
