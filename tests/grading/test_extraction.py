import pytest

from unsettled.grading.extraction import collapse, final_answer, last_boxed, probe_answer, split_reasoning
from unsettled.grading.grader import Outcome, grade

HARMONY = "<|end|><|start|>assistant<|channel|>final<|message|>"


def test_collapse():
    assert collapse(" 1 +\n\t2 ") == "1 + 2"


PROBES = [
    ("42} \\]", "42"),
    ("\\dfrac{1}{2}} and {more}", "\\frac{1}{2}"),
    (" \\tfrac12 }", "\\frac{1}{2}"),
    ("1/2}", "\\frac{1}{2}"),
    ("\\left( 3, -2 \\right)}", "(3,-2)"),
    ("\\{1, 2\\}}", "\\{1,2\\}"),
    ("2 \\sqrt3}", "2\\sqrt{3}"),
    ("75^\\circ}", "75"),
    ("\\sin 20^\\circ}", "\\sin 20^{\\circ}"),
    ("\\$10,\\!080.00}", "10080"),
    (".5}", "0.5"),
    ("1.05}", "1.05"),
    ("\\text{east}}", "east"),
    ("2 \\times k}", "2\\times k"),
    ("3 1/2}", "3 1/2"),
    ("3, 500}", "3, 500"),
    ("35\\%}", "35\\%"),
    ("5 \\text{ million}}", "5\\text{million}"),
    ("\\begin{bmatrix} 1 \\\\ 200 \\end{bmatrix}}", "\\begin{pmatrix}1\\\\200\\end{pmatrix}"),
    ("\\frac{1}{2} + \\frac{3", ""),
    ("}", ""),
]


@pytest.mark.parametrize(("text", "answer"), PROBES)
def test_probe_answer(text, answer):
    assert probe_answer(text) == answer


def test_respelling_a_probe_keeps_its_meaning():
    pairs = [(last_boxed("\\boxed{" + text), answer) for text, answer in PROBES if answer]
    assert grade(pairs, 10) == [Outcome.equal] * len(pairs)


@pytest.mark.parametrize(
    ("text", "answer"),
    [
        ("Maybe \\boxed{35}. Wait, no. \\boxed{40}", "40"),
        ("\\boxed{\\frac{1}{\\sqrt{2}}}", "\\frac{1}{\\sqrt{2}}"),
        ("\\boxed{\\left\\{ x \\right.}", "\\left\\{ x \\right."),
        ("\\boxed {\\boxed{7}}", "7"),
        ("\\fbox{7}", "7"),
        ("$\\boxed 7$", "7"),
        ("\\boxed{7}, written in \\boxed{} as asked", "7"),
        ("\\boxed{35}. No: \\boxed{4", ""),
        ("no box", ""),
    ],
)
def test_last_boxed(text, answer):
    assert last_boxed(text) == answer


@pytest.mark.parametrize(
    ("output", "marker", "parts"),
    [
        ("7 times 8.</think>\\boxed{56}", "</think>", ("7 times 8.", "\\boxed{56}")),
        ("<think>\n7 times 8.\n</think>\n\n56", "</think>", ("7 times 8.", "56")),
        ("<think>try 5", "</think>", ("try 5", "")),
        (f"<|channel|>analysis<|message|>Half of 18{HARMONY}9", HARMONY, ("Half of 18", "9")),
        ("It is 9.", None, ("", "It is 9.")),
    ],
)
def test_split_reasoning(output, marker, parts):
    assert split_reasoning(output, marker) == parts


@pytest.mark.parametrize(
    ("output", "finished", "answer"),
    [
        ("<think>try 5, no; then try 6", False, ""),
        ("<think>so \\boxed{6}</think>We get \\boxed{6} since", False, ""),
        ("<think>try 5, no; then try 6", True, ""),
        ("No need to think: \\boxed{6}", True, "6"),
        ("7 times 8.</think>\\boxed{56}", True, "56"),
        ("\\boxed{54}</think>So the answer is 56.", True, "56"),
        ("\\boxed{54}</think>I cannot tell.", True, ""),
        ("It is \\boxed{56}.</think><|im_end|>", True, "56"),
    ],
)
def test_final_answer_of_a_reasoning_model(output, finished, answer):
    assert final_answer(output, "</think>", finished) == answer


@pytest.mark.parametrize(
    ("reply", "answer"),
    [
        ("She has 3 + 4 = 7 apples.", "7"),
        ("He pays $1,250.50.", "1,250.50"),
        ("It costs $5 and then $7 more, so $12.", "12"),
        ("The change is -$4.", "-4"),
        ("It takes 10-12", "12"),
        ("That leaves 2 1/2 cups.", "2 1/2"),
        ("So the share is 35%.", "35%"),
        ("The area is 24 cm^2.", "24"),
        ("We get $x = 2\\sqrt{3}$.", "2\\sqrt{3}"),
        ("48 / 2 = <<48/2=24>>24\n#### 72", "72"),
        ("#### 1. Add\n2 and 3 make 5", "5"),
        ("The answer is 18, since 9 * 2 = 18 and 3 are left.", "18"),
        ("The answer is 5. No, the answer is 6. I used 3 steps.", "6"),
        ("**Final Answer:** 42 pages in 3 days", "42"),
        ("The answer is **42**.", "42"),
        ("The answer is $18.", "18"),
        ("The answer is \\(\\frac{\\pi}{2}\\), by 3 symmetries.", "\\frac{\\pi}{2}"),
        ("The answer is:\n\\[\nx + 1\n\\]", "x + 1"),
        ("The answer is 6 * 7 = 42 pens.", "42"),
        ("The answer is (B) 12.", "B"),
        ("Answer: east", "east"),
        ("The answer is 3 or 4.", "3 or 4"),
        ("The answer is not 8.", "not 8"),
        ("The answer is as follows:\n2 + 2 = 4", "4"),
        ("Yes.", "Yes"),
        ("9<|im_end|>", "9"),
        ("I do not know.", ""),
        ("", ""),
    ],
)
def test_final_answer_without_a_box(reply, answer):
    assert final_answer(reply, None, finished=True) == answer
