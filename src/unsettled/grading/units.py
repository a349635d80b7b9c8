"""Tell an amount from its unit, and give each unit one name."""

import re

_COUNTING = "zero one two three four five six seven eight nine ten eleven twelve thirteen fourteen fifteen"
NUMBER_WORDS = {
    word: n for n, word in enumerate(f"{_COUNTING} sixteen seventeen eighteen nineteen twenty".split())
}

_SPELLINGS = """
    mm millimeter millimetre; cm centimeter centimetre; m meter metre; km kilometer kilometre
    in inch inches; ft foot feet; yd yard; mi mile; mg milligram; g gram; kg kilogram; lb pound; oz ounce
    ml milliliter millilitre; l liter litre; gal gallon; ms millisecond; s sec second; min minute; h hr hour
    day; week; month; yr year; degree deg; rad radian; percent pct; dollar usd; cent; euro eur; unit
    c celsius; f fahrenheit; mi/h mph; km/h kph kmh
"""
_UNITS = {
    spelling + plural: group.split()[0]
    for plural in ("s", "")
    for group in re.split("[;\n]", _SPELLINGS)
    for spelling in group.split()
    if len(spelling) > 1 or not plural
}
_SYMBOLS = {
    "°": "degree",
    "%": "percent",
    "\\$": "dollar",
    "€": "euro",
    "£": "pound",
    "¥": "yen",
    "¢": "cent",
}
_POWERS = {"square": "2", "sq": "2", "squared": "2", "cubic": "3", "cu": "3", "cubed": "3"}
_SCALES = {
    "dozen": 12,
    "hundred": 100,
    "thousand": 10**3,
    "million": 10**6,
    "billion": 10**9,
    "trillion": 10**12,
}
# After a number, these change what is claimed, so they are no unit.
_QUALIFIERS = re.compile(
    r"\b(?:not?|never|nor|is|isn|are|if|unless|except|but|maybe|wrong|incorrect|more|less|fewer|least|most"
    r"|than|plus|minus|over|factorial|root|half|halve|third|fourth|fifth|tenth|hundredth|thousandth)s?\b"
)

_WORD = r"(?:«[a-zA-Z]+»|(?<![\\a-zA-Z«])[a-zA-Z]+|[°%¢€])(?: ?\^ ?(?:-?\d|\{ ?-?\d ?\}))?"
_START = re.compile(r"«|[°%¢€]|(?<=[\d})]) ?[a-zA-Z]|(?<=\\pi) [a-zA-Z]")
_SUFFIX = re.compile(rf"(?:{_WORD}[ ./*]{{0,3}}){{1,6}}")
_CURRENCY = re.compile(r"(-?) ?(\\\$|[€£¥]) ?(.+)")


def separate(text: str) -> tuple[str, str, bool]:
    """The amount, the unit ("" for none), and whether the unit could not as well be variables."""
    prefix = ""
    if money := _CURRENCY.fullmatch(text):
        text, prefix = money[1] + money[3], _SYMBOLS[money[2]]
    for start in _START.finditer(text, max(1, len(text) - 80)):
        amount, suffix = text[: start.start()].strip(), text[start.start() :]
        if not _SUFFIX.fullmatch(suffix.strip()) or not _is_unit(amount, suffix):
            continue
        words = re.findall(r"[a-z]+|[°%¢€/]|-?\d", suffix.lower().replace("per» «cent", "percent"))
        if (scale := _SCALES.get(words[0])) is not None:
            amount, words = f"({amount})*{scale}", words[1:]
        return amount, prefix or _name(words), not suffix.isalpha()
    return text, prefix, True


def _is_unit(amount: str, suffix: str) -> bool:
    """A lone letter is a variable unless it is set as text: 2s is not two seconds."""
    words = re.findall("[a-z]+", suffix.lower())
    if _QUALIFIERS.search(suffix.lower()) or (words and all(word in _POWERS for word in words)):
        return False
    if amount[-1] in "+-*/^_»" or re.search(r"\\(?:sin|cos|tan|cot|sec|csc)", amount):
        return False
    if suffix[0] in "«°%¢€" or suffix.strip() in ("m/s", "m/s^2"):
        return True
    if suffix[0] != " ":
        return words[0] in ("cm", "km", "mm", "kg", "ft") or (len(words[0]) > 2 and words[0] in _UNITS)
    return (len(words[0]) > 1 and words[0] in _UNITS) or words[0] in _POWERS or is_word(words[0], 4)


def is_word(letters: str, shortest: int = 3) -> bool:
    """Is a run of letters more likely a word than a product? abc and xyz are products."""
    lower = letters.lower()
    in_sequence = "".join(sorted(lower)) in "abcdefghijklmnopqrstuvwxyz"
    return len(lower) >= shortest and bool(re.search("[aeiouy]", lower)) and not in_sequence


def _name(words: list[str]) -> str:
    names = [_UNITS.get(word) or _SYMBOLS.get(word) or word.removesuffix("s") for word in words]
    if len(names) > 1 and names[0] in _POWERS:
        names[:2] = names[1::-1]
    return "".join(_POWERS.get(name, "/" if name == "per" else name) for name in names)


def compatible(first: str, second: str) -> bool:
    """A unit may be left out, but not changed. Nothing is converted."""
    if first == second or not first or not second:
        return True
    return "degree" in (first, second) and first.startswith("degree") and second.startswith("degree")
