"""A scripted model for all three studies, whose text would do harm if a page or a spreadsheet ran it."""

import random
import re

from support.discussions import talker
from support.reasoning import TOKENIZER, trace
from support.scripted import portable

MARKUP = "</script><script>document.title='ran'</script><img src=x onerror=alert(1)><!--"
FORMULA = "=SUM(1+1)"
portable(talker)


@portable
def reply(request, _profile):
    if request.is_chat and request.schema:
        return "</think>" + talker(request.prompt, request.seed)
    if request.is_chat:
        return "</think>" + "I have read it. " * random.Random(request.seed).randrange(1, 6) + "Answer: 45"
    prompt = TOKENIZER.decode(request.prompt, skip_special_tokens=False)
    total = sum(map(int, re.search(r"(\d+) \+ (\d+)", prompt).groups()))
    if prompt.endswith("assistant\n"):
        return f"{MARKUP} {trace(total)}".replace("That gives", "Let me check it again. " * 25 + "That gives")
    answer = total if "Wait" in prompt else "<b>0"
    return f"{{{answer}}} and more" if prompt.endswith("\\boxed") else f"{answer}}} \\] and more"
