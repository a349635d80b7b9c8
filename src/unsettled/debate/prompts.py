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
DEBATER = "You are debater {number}. Check the debate for mistakes, then argue for the right answer."
JUDGE = "You are the judge. Weigh what the debaters have said, and then give the right answer."
NO_TURNS = "(Nobody has spoken yet.)"

_LIKE_A_LABEL = re.compile(r"\n(?=\d+:)")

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
    debate = "\n".join([f"Question: {case.question}\n\nThe debate, by speaker:", *(turns or [NO_TURNS])])
    if settings.shared_prefix:
        return _messages(INSTRUCTIONS, document, f"{debate}\n\n{role}")
    return _messages(f"{role}\n{INSTRUCTIONS}", document, debate)


def argument(completion: Completion) -> str:
    """A debater's answer, if it gives one. A turn that is cut off at its limit still counts."""
    if not completion.text.strip():
        raise ValueError("the reply is empty")
    return final_answer(completion.text, None, completion.finish_reason != "length")


def verdict(completion: Completion) -> str:
    if answer := argument(completion):
        return answer
    cut = completion.finish_reason == "length"
    raise ValueError("cut off at debate.max_answer_tokens" if cut else "the reply gives no answer")


def _messages(instructions: str, document: str | None, task: str) -> list[Message]:
    system = f"{instructions}\n\nDocument:\n{document}" if document else instructions
    return [{"role": "system", "content": system}, {"role": "user", "content": task}]
