import time

from unsettled.early_exit.rules.families import signal


@signal(bank="deer")
def repeated_and_sure(probes, floor):
    if probes.answer[-1] == "boom":
        raise ValueError("a bug in the user's code")
    if probes.answer[-1] == "slow":
        time.sleep(1.5)
    return probes.answer.count(probes.answer[-1]) * (min(probes.logprobs[-1]) > floor)
