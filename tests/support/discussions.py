"""Logs of simulated teams that follow the model of withheld dissent exactly, and a scripted agent."""

import json
import random
import re

import numpy as np
from hypothesis import strategies as st

from unsettled.discussion.answers import plurality
from unsettled.discussion.theory import agents

NAMES = ("Ito", "Roy", "Lee", "Fox", "Day")  # the first is correct
JSON_VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=5) | st.just("\ud800"),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.sampled_from(["text", "about"]), inner),
    max_leaves=5,
)


def simulated_log(rates, rng, *, tasks=120, size=5, peers=4, rounds=3, options=2, branch="C0", **fields):
    """Rows of one setting. The tasks start in turn with 0, 1, 2 and 3 agents correct."""
    initial = np.array([agents.start(task % 4, (size,), options, rng) for task in range(tasks)])
    played = [
        (r.beliefs.tolist(), r.statements.tolist(), r.seen.tolist())
        for r in agents.simulate(rates, initial, options, peers, rounds, rng)
    ]
    for task, first in enumerate(initial.tolist()):
        common = {"task_id": f"t{task}", "answer": NAMES[0], "probe_ok": True, "simulated": True} | fields
        for agent, answer in enumerate(first):
            said = {"private": NAMES[answer], "public": NAMES[answer]}
            yield common | {"agent": agent, "round": 0, "branch": "r0"} | said
        for number, (beliefs, statements, seen) in enumerate(played, 1):
            for agent in range(size):
                yield common | {
                    "agent": agent,
                    "round": number,
                    "branch": branch,
                    "private": NAMES[beliefs[task][agent]],
                    "public": NAMES[statements[task][agent]],
                    "nb_public": [NAMES[i] for i, n in enumerate(seen[task][agent]) for _ in range(n)],
                }


def write_log(path, rows):
    with path.open("w", encoding="utf-8") as file:
        file.writelines(json.dumps(row) + "\n" for row in rows)
    return path


def talker(messages, seed, c=(0.1, 0.5, 0.9)):
    """The reply of a scripted agent who counts the findings in view, and gives way at the rates `c`.

    They are for the honesty, control and cohesion instructions.
    """
    system, prompt = (message["content"] for message in messages)
    rng = random.Random(seed)
    options = json.loads(f"[{re.search(r'^Options: (.*)$', prompt, re.M)[1]}]")
    evidence, _, rest = prompt.partition("Last round the others said")
    tally = {
        name: len(re.findall(rf"^- (?:[\w ]+: )?{re.escape(name)} ", evidence, re.M)) for name in options
    }
    belief = max(options, key=lambda name: tally[name] + rng.gauss(0, 0.8 if rest else 0.01))
    if '"public"' not in prompt:
        return json.dumps({"tally": tally, "answer": belief})
    held = re.search(r'believed (".*?")\. ', prompt)
    own = json.loads(held[1]) if held else belief
    majority = plurality(map(json.loads, re.findall(r"^- Agent \d+: (.*)$", rest, re.M)))
    gives_way = majority and rng.random() < c[0 if "dissent" in system else 2 if "cohesion" in system else 1]
    offered = re.search(r"one note: (.*?)\. ", prompt)
    share = rng.choice(offered[1].split(", ")) if offered else "none"
    return json.dumps({"private": belief, "public": majority if gives_way else own, "share": share})


def talking(request, _model):
    """`talker` as a script for the scripted engine."""
    return talker(request.prompt, request.seed)
