import os
import time

from unsettled.early_exit.rules.families import signal


@signal(bank="deer")
def repeated_and_sure(probes, floor):
    if probes.answer[-1] == "boom":
        raise ValueError("a bug in the user's code")
    while "HOLD_PLUGIN" in os.environ:
        time.sleep(0.01)
    return probes.answer.count(probes.answer[-1]) * (min(probes.logprobs[-1]) > floor)
