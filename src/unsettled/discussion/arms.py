"""The names of a study's arms: its instructions and forced modes, and their `branch` codes in a log."""

from functools import lru_cache

ROUND_ZERO = "r0"
CONTROL = "control"
FORCED = ("transparent", "forced_majority")

# The paper's instructions A, B and C, as its authors' logs spell them.
_BRANCHES = {"honesty": "A0", CONTROL: "C0", "cohesion": "C4"}
_INSTRUCTIONS = {branch.lower(): name for name, branch in _BRANCHES.items()}


def branch_of(instruction: str) -> str:
    return _BRANCHES.get(instruction, instruction)


@lru_cache(maxsize=256)
def instruction_of(branch: str) -> str:
    name = branch.strip().lower()
    return _INSTRUCTIONS.get(name, name)
