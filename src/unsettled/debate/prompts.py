"""What each call is sent, and what counts as a valid reply.

The document and the question come first and the role comes last, so that every call on a case starts with
the same tokens. The transcript only grows at its end, so that a cache can reuse that too.
"""

import re
from collections.abc import Sequence

from unsettled.debate.cases import Case
from unsettled.debate.settings import DebateSettings
from unsettled.engines.interface import Completion, Message
from unsettled.grading.extraction import final_answer

REVISION = 1  # Raise it whenever a prompt or a check changes: stored runs are keyed on it.

INSTRUCTIONS = 'Answer the question accurately. End your reply with "Answer:" and the answer alone.'
DEBATER = "You are debater {number}. Correct any mistake above, and defend your answer."
JUDGE = "You are the judge. Weigh the answers above, and give the right one."
NO_TURNS = "(Nobody has spoken yet.)"
REPEATED_CHARS = 200  # a question this short is asked again after the transcript, which keeps models on it

_LIKE_A_LABEL = re.compile(r"\n(?=\d+:)")  # indented, so that a debater cannot speak for another
_ANSWER_LINE = re.compile(r"(?i)\banswer[*_]*:[*_\s]*(\S.*)")

Said = tuple[int, str]  # a debater's number, from 1, and a turn


def alone(case: Case) -> list[Message]:
    """For the single pass and each vote."""
    return _messages(INSTRUCTIONS, case.document, f"Question: {case.question}")


def in_debate(
    case: Case, number: int | None, heard: Sequence[Said], settings: DebateSettings
) -> list[Message]:
    """For the debater of that number or, with None, for the judge."""
    role = JUDGE if number is None else DEBATER.format(number=number)
    document = case.document if number is not None or settings.judge_sees_document else None
    turns = [f"{speaker}: " + _LIKE_A_LABEL.sub("\n ", text) for speaker, text in heard]
    question = f"Question: {case.question}"
    debate = "\n".join([f"{question}\n\nAnswers so far, by debater:", *(turns or [NO_TURNS])])
    again = f"\n\n{question}" if len(case.question) <= REPEATED_CHARS else ""
    if settings.shared_prefix:
        return _messages(INSTRUCTIONS, document, f"{debate}\n\n{role}{again}")
    return _messages(f"{role.replace('above', 'below')}\n{INSTRUCTIONS}", document, debate + again)


def argument(completion: Completion) -> str:
    """A debater's answer, if it gives one. A turn that is cut off at its limit still counts."""
    if not completion.text.strip():
        raise ValueError("the reply is empty")
    if completion.finish_reason == "length":
        return ""
    stated = _ANSWER_LINE.findall(completion.text) or [""]  # an answer in words can be a whole sentence
    return final_answer(completion.text, None, True) or stated[-1].strip("*_ .")


def verdict(completion: Completion) -> str:
    if answer := argument(completion):
        return answer
    cut = completion.finish_reason == "length"
    raise ValueError("cut off at debate.max_answer_tokens" if cut else "the reply gives no answer")


def _messages(instructions: str, document: str | None, task: str) -> list[Message]:
    system = f"{instructions}\n\nDocument:\n{document}" if document else instructions
    return [{"role": "system", "content": system}, {"role": "user", "content": task}]
