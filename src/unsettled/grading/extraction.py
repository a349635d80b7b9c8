"""Find the answer in a model's output."""

import re

from unsettled.grading.spelling import TEXT, TRIGONOMETRIC, rewrite, rules, tidy

_BRACE = re.compile(r"\\.|[{}]", re.DOTALL)
_BOX = re.compile(r"\\(?:boxed|fbox)(?:\s*\{|\s+([^\s${]+))")
_START_OF_THINKING = re.compile(r"\A\s*(?:<think>|<\|channel\|>analysis<\|message\|>)")
_SPECIAL_TOKEN = re.compile(r"<[|｜][^<>]*[|｜]>|</s>")

_PROBE_SPELLING = rules(
    (r"\\\$", ""),
    (f"^{TEXT}$", r"\1"),
    (r"(?<![\w.}])\.(?=\d)", "0."),
    (r"(?<=\d)\.0+(?![\d\\.])|(?<=\d)\.$", ""),
    (r"^(-?)(\d+) ?/ ?(\d+)$", r"\1\\frac{\2}{\3}"),
    # A space stays where it carries meaning: between words, between digits, and in a list such as "3, 500".
    (r"([a-zA-Z] (?=[a-zA-Z])|\d (?=\d)|\d, (?=\d{3}(?!\d))|[a-zA-Z]{3} (?=\d))| ", r"\1"),
    ("°", r"^{\\circ}"),
)

_STATED = re.compile(
    r"(?i)^#### (?=[-$\d.][\d,.]*\s*$)|\banswer\b[*_ ]{0,4}(?:is\b[*_ ]{0,4}:?|[:=])[*_\s]*", re.MULTILINE
)
_MATH = re.compile(
    r"\$\$([^$]{1,500})\$\$|\$([^$\n]{1,500})\$(?!\d)|\\\((.{1,500}?)\\\)|\\\[(?s:(.{1,500}?))\\\]"
)
_NUMBER = re.compile(
    r"(?:(?<![\w)])[-−]\$?)?(?:(?:\d{1,9} ?)?\\[dt]?frac\{\d+\}\{\d+\}|(?<![\w.^])"
    r"(?:(?:\d+ )?\d+/\d+|(?:\d{1,3}(?:,\d{3})+(?!\d)|\d+)(?:\.\d+)?(?:e[-+]?\d+)?|\.\d+))(?:\\?%)?"
)
_CHOICE = re.compile(r"(?:[Oo]ption |[Cc]hoice )?(?:\(([A-J])\)|([A-J])(?:[).:,*]|$))")
_WORD = re.compile(r"(?<![\\a-zA-Z{])(?!sqrt|sin|cos|tan|log|pi\b)[a-zA-Z]{2,}")


def collapse(answer: str) -> str:
    """Trim, and collapse white space. Answers agree when they are the same after this."""
    return " ".join(answer.split())


def probe_answer(text: str) -> str:
    r"""The answer in text that continues an open `\boxed{`, in one spelling; "" if the box never closes."""
    answer = tidy(_until_closed(text, 0) or "")
    if not any(name in answer for name in TRIGONOMETRIC):
        answer = answer.replace("°", "")
    return rewrite(answer, _PROBE_SPELLING)


def last_boxed(text: str) -> str:
    """What the last box that is not empty holds; "" if there is none, or if it never closes."""
    for box in reversed(list(_BOX.finditer(text))):
        content = box[1] or _until_closed(text, box.end())
        if content is None:
            break
        if content.strip():
            return collapse(content)
    return ""


def split_reasoning(output: str, end_of_thinking: str | None) -> tuple[str, str]:
    """The reasoning and the reply. The opening tag is optional, because templates often supply it.

    Without the marker all is reasoning; for a model that has no marker all is reply.
    """
    if not end_of_thinking:
        return "", output.strip()
    reasoning, _, reply = output.partition(end_of_thinking)
    return _START_OF_THINKING.sub("", reasoning).strip(), reply.strip()


def final_answer(output: str, end_of_thinking: str | None, finished: bool) -> str:
    """The answer a whole output commits to; "" if it was cut off or gives none."""
    if not finished:
        return ""
    reasoning, reply = split_reasoning(output, end_of_thinking)
    reply = _SPECIAL_TOKEN.sub("", reply).strip()
    if not reply:  # The model chose to end here, so a box counts. A loose number is still only a guess.
        return last_boxed(reasoning)
    if _BOX.search(reply):
        return last_boxed(reply)
    return collapse(_stated_answer(reply) or _last_value(reply))


def _until_closed(text: str, start: int) -> str | None:
    depth = 1
    for brace in _BRACE.finditer(text, start):
        depth += {"{": 1, "}": -1}.get(brace[0], 0)
        if depth == 0:
            return text[start : brace.start()]
    return None


def _stated_answer(reply: str) -> str:
    """What follows the last "answer is", "Answer:" or GSM8K's "####"."""
    statements = list(_STATED.finditer(reply))
    if not statements:
        return ""
    rest = reply[statements[-1].end() :]
    if math := _MATH.match(rest):
        return math[math.lastindex or 0]
    sentence = re.split(r"\n|\.(?:\s|$)", rest, maxsplit=1)[0].strip("*_ ")
    if choice := _CHOICE.match(sentence):
        return choice[1] or choice[2]
    if not _WORD.search(sentence) or re.match(r"(?i)not\b", sentence):
        return sentence.lstrip("$")
    claim = re.split(r", |;| \(|\b(?:because|since|which|as)\b", sentence, maxsplit=1)[0]
    if re.search(r"\d or -?\d", claim):  # a hedge must not be scored on its better half
        return claim
    if number := _NUMBER.search(claim.rpartition("=")[2]):
        return number[0].replace("$", "")
    return claim if len(claim.split()) <= 3 and not claim.endswith(":") else ""


def _last_value(reply: str) -> str:
    """The last number, or the whole formula that it is part of."""
    numbers = list(_NUMBER.finditer(reply))
    if not numbers:
        return reply.rstrip(".") if len(reply.split()) == 1 else ""
    for math in _MATH.finditer(reply):
        formula = math[math.lastindex or 0]
        if math.start() <= numbers[-1].start() < math.end() and not _WORD.search(formula):
            return formula.rpartition("=")[2]
    return numbers[-1][0].replace("$", "")
