"""The paper's rules as a slow, obvious loop, written without the product's code.

A trajectory is a dict of `tokens`, `correct` and `banks`: lists of `probes` rows with an added `correct`.
"""

from collections import Counter

EVENT_SCHEDULES = {  # triggers, fallback, gap
    "conclusion": ({"conclusion_marker"}, 512, 128),
    "entropy": ({"entropy_drop"}, 512, 128),
    "reflection": ({"reflection_transition", "answer_candidate"}, 512, 128),
    "all_events": (
        {"conclusion_marker", "entropy_drop", "reflection_transition", "answer_candidate"},
        1024,
        64,
    ),
}


def scheduled(trajectory, schedule):
    dense = {probe["position"]: probe for probe in trajectory["banks"]["dense"]}
    if schedule.startswith("every_"):
        step = int(schedule.removeprefix("every_"))
        return [dense[at] for at in sorted(dense) if at >= 128 and (at - 128) % step == 0]
    events = {probe["position"]: probe for probe in trajectory["banks"]["events"]}
    wanted, fallback, gap = EVENT_SCHEDULES[schedule]
    taken = []
    for at in sorted(dense.keys() | events.keys()):
        triggers = set(events[at]["triggers"]) if at in events else set()
        if "entropy_drop" in triggers and (events[at]["entropy_drop"] < 0.2 or events[at]["entropy_z"] < 1):
            triggers.remove("entropy_drop")
        due = at >= 256 and (triggers & wanted or (at - 256) % fallback == 0)
        if due and (not taken or at - taken[-1]["position"] >= gap):
            taken.append(dense.get(at) or events[at])
    return taken


def is_valid(answer, validity, shape):
    if validity == "shape" and shape == "not_choice_letter":
        return answer.upper() not in ("", "A", "B", "C", "D")
    if validity == "shape" and shape == "has_digit":
        return any(character.isdigit() for character in answer)
    return answer != ""


def consensus(rule, so_far, shape):
    window = so_far[-rule["window_size"] :]
    valid = [probe for probe in window if is_valid(probe["answer"], rule["validity"], shape)]
    if len(window) < rule["window_size"] or not valid:
        return None
    answer, votes = Counter(probe["answer"] for probe in reversed(valid)).most_common(1)[0]
    voters = [probe for probe in valid if probe["answer"] == answer]
    if votes / len(window) < rule["share"] or (rule["certainty"] and not all(p["certain"] for p in voters)):
        return None
    return voters[-1]


def deer(rule, so_far, shape):
    return so_far[-1] if so_far[-1]["answer"] and so_far[-1]["confidence"] > rule["threshold"] else None


def replay(rule, trajectory, shape):
    """correct, stopped, main tokens, probe tokens."""
    decide = {"consensus": consensus, "deer": deer}[rule["family"]]
    probes = trajectory["banks"]["deer"] if decide is deer else scheduled(trajectory, rule["schedule"])
    so_far, paid = [], 0
    for probe in probes:
        so_far.append(probe)
        paid += probe["output_tokens"]
        if probe["position"] >= rule.get("min_tokens", 0) and (committed := decide(rule, so_far, shape)):
            return committed["correct"], True, probe["position"], paid
    return trajectory["correct"], False, trajectory["tokens"], paid
