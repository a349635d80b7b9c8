"""Read an answer's shape: a quantity, words, a list, a tuple, a matrix, a relation, and so on."""

import functools
import itertools
import re
from dataclasses import dataclass

from unsettled.grading import units
from unsettled.grading.expressions import MAX_DEPTH
from unsettled.grading.extraction import last_boxed
from unsettled.grading.spelling import canonical


@dataclass(frozen=True)
class Quantity:
    text: str
    unit: str = ""


@dataclass(frozen=True)
class Literal:
    """Compared by spelling: words, a choice, a time of day, or digits in a base."""

    text: str
    unit: str = ""


@dataclass(frozen=True)
class Group:
    """`kind` is the brackets, as in "(]" or "{}"; or what joins the items: ",", "or", or a set operation."""

    kind: str
    items: tuple["Form", ...]


@dataclass(frozen=True)
class Matrix:
    rows: tuple[tuple[Quantity, ...], ...]
    text: str


@dataclass(frozen=True)
class Relation:
    signs: tuple[str, ...]
    sides: tuple["Form", ...]


@dataclass(frozen=True)
class Either:
    """Text with two readings. The second is tried only against an answer that has one."""

    usual: "Form"
    other: "Form"


Form = Quantity | Literal | Group | Matrix | Relation | Either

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
_THOUSANDS = re.compile(r"(?<![\d.])(?<!\d,)[1-9]\d{0,2}(?:,\d{3})+(?!\d|,\d)")
_ENCLOSED = re.compile(r"(\\\{|\\langle|[(\[{])(.*?)(\\\}|\\rangle|[)\]}])")
_MATRIX = re.compile(
    r"(?P<factor>[^&]*?)\*? ?[(\[]? ?\\begin\{(?:(?:p|small)?matrix\}|array\} ?\{[lcr| ]*\})"
    r"(?P<body>(?:(?!\\begin).)*)\\end\{\w+\} ?[)\]]? ?(?P<transposed>\^\{?(?:«?T»?|\\top)\}?)?"
)
_CHOICE = re.compile(
    r"(?i:«?(?:option|choice)»? ?)?(?:\( ?«?([A-J])»? ?\)|«?([A-J])»?(?:\)|[.:](?= )|$))[.:]?(.*)"
)
_CLOCK = re.compile(r"(?i)(\d\d?)(?::([0-5]\d))? ?(?:«?([ap])»?\.? ?«?m»?\.?)?")
_NUMERAL = re.compile(
    r"\(?(\d[\dA-F.]*|[A-F][\dA-F]+)\)? ?(?:_\{? ?|\(?(?:in ?)?base ?)(\d+|[a-z]{3,}) ?[})]?"
)


@functools.lru_cache(maxsize=2**14)
def read(answer: str) -> Form:
    text = canonical(last_boxed(answer) or answer)
    depths = list(itertools.accumulate(1 if mark["open"] else -1 for mark in _BRACKET.finditer(text)))
    if depths and (min(depths) < 0 or depths[-1] or max(depths) > MAX_DEPTH):
        return _choice(text) or Literal(squeeze(text))
    items = _split(text, ",")
    if len(items) > 1 and (joined := _join_thousands(text)) != text:
        number = _form(joined)
        return number if any(re.match(r"0\d\d", item) for item in items) else Either(number, _form(text))
    return _form(text)


def squeeze(text: str) -> str:
    return re.sub("[ «»]", "", text)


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
    parts = _split(text, _THOUSANDS.pattern, keep=True)
    return " ".join(part.replace(",", "") if index % 2 else part for index, part in enumerate(parts)).strip()


def _form(text: str) -> Form:
    for kind, separator in (("or", _OR), (",", _COMMA)):
        if len(_split(text, separator)) > 1:
            return Group(kind, _items(text))
    items = _items(text)
    return items[0] if len(items) == 1 else Group("or", items)


def _items(text: str) -> tuple[Form, ...]:
    return tuple(_item(signed) for part in _split(text, f"{_OR}|{_COMMA}") for signed in _both_signs(part))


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
    return _matrix(text) or _choice(text) or _literal(text) or _enclosed(text) or _quantity(text)


def _relation(text: str, signs: list[str], sides: list[str]) -> Form:
    if signs == ["<", ">"] and not sides[0] and not sides[2]:
        return _item(f"({sides[1]})")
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
    scale = "({})*({{}})".format(factor + "1" * (factor in "+-")).removesuffix("({})") if factor else ""
    lines = [line for line in re.split(r"\\\\(?:\[\w+\])?", match["body"]) if line.strip()]
    cells = [[cell.strip() for cell in line.split("&")] for line in lines]
    rows = tuple(tuple(Quantity(f"{scale}({cell})" if scale else cell) for cell in row) for row in cells)
    if len(set(map(len, rows))) != 1:
        return Literal(squeeze(text))
    return Matrix(tuple(zip(*rows, strict=True)) if match["transposed"] else rows, text)


def _choice(text: str) -> Form | None:
    """(C), or (C) followed by what that option says."""
    match = _CHOICE.fullmatch(text)
    if not match or len(text) == 1:
        return None
    letter, rest = Literal((match[1] or match[2]).lower()), match[3]
    if not rest:
        return letter
    if (
        rest[0] != " "
        or re.search(r"\b[A-J]»?[).:]|^ [-+*/^] ", rest)
        or text[0].isalpha() > ("." in text[:2])
    ):
        return None
    return Either(letter, _quantity(rest.strip()))


def _literal(text: str) -> Form | None:
    if (clock := _CLOCK.fullmatch(text)) and (clock[2] or clock[3]) and int(clock[1]) < 24:
        hour, half = int(clock[1]), (clock[3] or "").lower()
        time = Literal(f"{hour % 12}:{clock[2] or '00'}", half or ("p" if hour > 12 else "a" * (hour == 0)))
        return (
            time
            if half and clock[2]
            else Either(time, Quantity(text.replace("«", "") if not half else clock[1]))
        )
    bare = text.replace("«", "").replace("»", "")
    if numeral := _NUMERAL.fullmatch(bare):
        return Literal(
            numeral[1].lstrip("0").lower() or "0", f"base {units.WORDS.get(numeral[2], numeral[2])}"
        )
    if re.fullmatch(r"[^\W\d_](?:[^\W\d_]|[ .'!-])*", bare) and (
        "«" in text or re.search(r"\w{3} \w|\w \w{3}", bare)
    ):
        words = re.sub(r"[ .'!-]", "", bare).casefold()
        if not re.search(r"(?<!\w)\w ?-|- ?\w(?!\w)", bare):  # x - y is a difference even as text
            return Quantity(str(units.WORDS[words])) if words in units.WORDS else Literal(words)
    return None


def _enclosed(text: str) -> Form | None:
    match = _ENCLOSED.fullmatch(text)
    if not match:
        return None
    opening, inside, closing = match[1], match[2].strip(), match[3]
    depths = itertools.accumulate(1 if mark["open"] else -1 for mark in _BRACKET.finditer(inside))
    if any(depth < 0 for depth in depths):  # (a)(b)
        return None
    kind = (opening + closing).replace("\\langle", "(").replace("\\rangle", ")").replace("\\", "")
    if ", " in inside or ",000" in inside:
        inside = _join_thousands(inside)
    if kind == "{}":
        builder = _split(inside, "[|:]")
        if len(builder) == 2 and re.fullmatch(r"[a-z] ?(\\in ?\(-\\infty,\\infty\))?", builder[0]):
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
