"""One spelling for LaTeX that can be typed in many ways."""

import re
import unicodedata
from collections.abc import Callable, Iterable

Rule = tuple[re.Pattern[str], str | Callable[[re.Match[str]], str]]

TRIGONOMETRIC = ("sin", "cos", "tan", "cot", "sec", "csc")
FUNCTIONS = (*(f"arc{name}" for name in TRIGONOMETRIC), *TRIGONOMETRIC, "exp", "log", "ln")
GREEK = {chr(code): unicodedata.name(chr(code)).split()[-1].lower() for code in range(0x3B1, 0x3CA)}
GREEK["λ"] = "lambda"  # Unicode spells it "lamda"
_GROUP = r"\{((?:[^{}]|\{[^{}]*\})*)\}"
TEXT = r"\\(?:text(?:bf|it|rm|sf|tt|normal|up)?|mbox|hbox|mathrm|operatorname|emph)\s*" + _GROUP
_END = r"(?![a-zA-Z])"
_ARGUMENT = r"\s*(\{(?:[^{}]|\{[^{}]*\})*\}|\\(?:pi|theta)" + _END + r"|\w)"

_COMMANDS = {
    **GREEK,
    **{"×": "times", "·": "cdot", "⋅": "cdot", "∙": "cdot", "÷": "div", "±": "pm", "∓": "mp", "√": "sqrt"},
    **{"≤": "le", "⩽": "le", "≥": "ge", "⩾": "ge", "≠": "ne", "≈": "approx", "∈": "in", "∞": "infty"},
    **{"∪": "cup", "∩": "cap", "∖": "setminus", "∅": "emptyset", "…": "ldots", "ℝ": "mathbb{R}"},
    **{"⟨": "langle", "⟩": "rangle", "⌊": "lfloor", "⌋": "rfloor", "⌈": "lceil", "⌉": "rceil"},
    **{"∛": "sqrt[3]", "∜": "sqrt[4]", "ℤ": "mathbb{Z}", "ℕ": "mathbb{N}", "ℚ": "mathbb{Q}"},
}
_CHARACTERS = str.maketrans(
    {symbol: f"\\{name} " for symbol, name in _COMMANDS.items()}
    | {"−": "-", "–": "-", "—": "-", "‐": "-", "⁄": "/", "∗": "*", "º": "°", "˚": "°", "’": "'", "\u200b": ""}
)


def rules(*pairs: tuple[str, str | Callable[[re.Match[str]], str]]) -> list[Rule]:
    return [(re.compile(pattern), replacement) for pattern, replacement in pairs]


def rewrite(text: str, steps: Iterable[Rule]) -> str:
    for pattern, replacement in steps:
        text = pattern.sub(replacement, text)
    return text.strip()


def _braced(match: re.Match[str]) -> str:
    name, *arguments = match.groups()
    return name + "".join(part if part[0] == "{" else f"{{{part}}}" for part in arguments)


def _vulgar_fraction(match: re.Match[str]) -> str:
    top, bottom = unicodedata.normalize("NFKC", match[0]).split("⁄")
    return f"\\frac{{{top}}}{{{bottom}}}"


_SCRIPTS = rules(
    ("[⁰¹²³⁴-⁹⁺⁻ⁿ]+", lambda match: f"^{{{match[0]}}}"),
    ("[₀-₉]+", lambda match: f"_{{{match[0]}}}"),
    ("[¼-¾⅐-⅞]", _vulgar_fraction),
)
_LAYOUT = rules(
    (r"\\(?:thin|med|thick|en)space ?", r"\\,"),
    (r"(?<=\d)(?:\{,\}|'|,\\! ?|\\[,;: ])(?=\d{3}(?!\d))", ""),
    (r"\\\\|\\(?:[,;: ]|q?quad|hspace\{[^{}]*\})|~", lambda match: match[0] if match[0] == "\\\\" else " "),
    (r"\\(?:left|right)\.|\\!|(?<=\d)\{\}(?=\^)", ""),
    (r"\\(?:left|right|middle|[bB]igg?[lr]?|(?:display|text)style|limits|rm|bf)" + _END, ""),
    (r"\\[dtc](frac|binom)", r"\\\1"),
    (r"\\(le|ge|ne)q(?:slant)?" + _END, r"\\\1"),
    (r"\\(begin|end)\{[bB]matrix\}", r"\\\1{pmatrix}"),
    (r"\^\s*(?:\\circ|\{\s*(?:\\circ|°|o)\s*\}|°|o\b)|\\(?:text)?degree" + _END, "°"),
    (r"\\sqrt\s*(\d+(?:\.\d+)?|[a-zA-Z]" + _END + ")", r"\\sqrt{\1}"),
    (r"(\\frac|\\binom)" + _ARGUMENT * 2, _braced),
    (r"\s+", " "),
)


def tidy(text: str) -> str:
    """Drop sizing and spacing commands, spell symbols as commands and brace every argument."""
    if not text.isascii():
        text = rewrite(text, _SCRIPTS).translate(_CHARACTERS)
        text = unicodedata.normalize("NFKC", text).translate(_CHARACTERS)
    return rewrite(text, _LAYOUT)


def _mark_words(match: re.Match[str]) -> str:
    if match[1].strip() in ("e", "i"):  # upright constants
        return match[1]
    return re.sub(r"(?<![\\«a-zA-Z])[a-zA-Z]+", r"«\g<0>»", match[1])


def _system(match: re.Match[str]) -> str:
    return match[0] if "&" in match[1] else match[1].replace("\\\\", ";")


def _french_interval(match: re.Match[str]) -> str:
    return match[1].replace("]", "(") + match[2] + match[3].replace("[", ")")


_STYLE = r"\\(?:math(?:bf|it|sf)|boldsymbol|bm|underline)\s*" + _GROUP
_NAMES = "|".join((*FUNCTIONS, "sqrt", "frac", "pi", "gcd", "lcm"))
_MEANING = rules(
    (r"^\*\*(.+)\*\*\.?$", r"\1"),
    (r"(?<!\\)\\[()\[\]]|(?<!\\)\$", ""),
    (_STYLE, r"\1"),
    (TEXT, _mark_words),
    (TEXT, _mark_words),  # one wrapper may hold another
    (_STYLE, r"\1"),
    (rf"«({_NAMES.replace('|sec|', '|')})»|(?<![\\a-zA-Z«])({_NAMES})(?![a-zA-Z»])", r"\\\1\2 "),
    (r"(?<=[\d}]) ?\\sec\s*$", " «sec»"),
    # Answers stored without spaces run a command into the next letter.
    (r"\\(times|cdot(?!s)|(?:sin|cos|tan|cot|sec|csc)(?!h)|log|ln|pi|[lg]e(?![ft]))(?=[a-zA-Z])", r"\\\1 "),
    (r"(?i)^(?:«?the»? ?)?(?:«?final»? ?)?«?answer»? ?(?:«?is»? ?:?|:)", ""),
    (r"(?i)(?<![a-z\\])«?(?:infinity|inf)(?![a-z])»?", r"\\infty "),
    (r"\\varnothing|\\emptyset|(?i:^«?(?:the»? «?)?empty»? ?«?set»?)", r"\\{\\}"),
    (r"(?i)^«?no»? ?«?(?:real»? ?«?)?solutions?»?\.?$", r"\\{\\}"),
    (r"\\mathbb ?\{R\}(?:\^\+|\^\{\+\}|_\{>0\})", r"(0,\\infty)"),
    (r"(?i)^«?all»? ?«?real(?:s|»? ?«?numbers)»?|\\mathbb ?(?:\{R\}|R)|\\Reals?\b", r"(-\\infty,\\infty)"),
    (r"\\lbrace", r"\\{"),
    (r"\\rbrace", r"\\}"),
    (r"\\lbrack", "["),
    (r"\\rbrack", "]"),
    (r"\\[lr]?vert|\\mid" + _END, "|"),
    (r"\\backslash", r"\\setminus"),
    (r"\\(?:lor|vee)" + _END, " or "),
    (r"\\(?:land|wedge)" + _END, " and "),
    (r"<=", r"\\le "),
    (r">=", r"\\ge "),
    (r"\\lt" + _END, "<"),
    (r"\\gt" + _END, ">"),
    (r"\*\*", "^"),
    (r"\\(?:times|cdot|ast)" + _END, "*"),
    (r"\\div" + _END, "/"),
    (r"\\[lc]?dots|\.\.\.", "…"),
    (r"\\%", "%"),
    (r"(?<=\d)\{,\}(?=\d)", "."),  # a decimal comma: those that group thousands have gone
    (r"(?<=\d) ?x ?(?=10\^)", "*"),
    (r"^(\d+)° ?(\d+)'$", r"(\1+\2/60)°"),
    (r"^([\d.,]+) ?\\\$$", r"\\$\1"),
    (r"(?<=\d) ?\\mu ?«", " «micro"),
    (r"(?<=\d) \\Omega$", " «ohm»"),
    (r"^\\begin\{cases\}(.*)\\end\{cases\}$", _system),
    (r"\\var(phi|theta|epsilon)", r"\\\1"),
    (r"\{([^{}]*)\\over" + _END + r"([^{}]*)\}", r"\\frac{\1}{\2}"),
    (r"^(.+)\\over" + _END + r"(.+)$", r"\\frac{\1}{\2}"),
    (r"\{([^{}]*)\\choose" + _END + r"([^{}]*)\}", r"\\binom{\1}{\2}"),
    (r"(?<![\d.])[1-9]\d{0,2}(?: \d{3})+(?![\d/])", lambda match: match[0].replace(" ", "")),
    (r"(?<=\.\d{3})(?: \d{1,3})+(?![\d/])", lambda match: match[0].replace(" ", "")),
    (r" +", " "),
    (r" ?[.,;\\] ?$|^ ", ""),
    (r"\\frac\{ ?(«\w+») ?\}\{ ?(«\w+»(?:\^\{?\d\}?)?) ?\}$", r"\1/\2"),  # a unit
    (r"^(\d*(?:1(?=\W*st)|2(?=\W*nd)|3(?=\W*rd)|\d(?=\W*th)))[ ^{«]*[a-z]{2}[»}]*$", r"\1"),
    (
        r"^<([^<>]*,[^<>]*)>$|^[A-Z]\((?<!C\()([^()]*,[^()]*)\)$|^(\([^()]*,[^()]*\))\^\{?(?:T|\\top)\}?$",
        r"(\1\2\3)",
    ),
    (r"^([\[\]])([^\[\]]*,[^\[\]]*)([\[\]])$", _french_interval),
)


def squeeze(text: str) -> str:
    return re.sub("[ «»]", "", text)


def canonical(text: str) -> str:
    """The grader's spelling: tidy, one sign for each operator, and words that were set as text in «»."""
    if "\\begin" not in text:
        text = re.sub(r"\\\\(?=[a-zA-Z]{2})", r"\\", text)  # escaped twice
    return rewrite(tidy(text), _MEANING)
