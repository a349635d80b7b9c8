import re
from dataclasses import replace
from itertools import pairwise

import pytest
from hypothesis import given
from hypothesis import strategies as st

from unsettled.config import configure
from unsettled.early_exit.collection.positions import Either, Events, Grid, Scanner, Steps, Token, Waits

PAPER = configure("experiment=paper").collect.probes
EARLY = replace(PAPER.events, start=0, gap=3, boundary_within=5, recent_tokens=2, earlier_tokens=4)


def tokens(text):
    """Split at "|"."""
    return [Token(piece) for piece in text.split("|")]


def sites(finder, stream, cut_off=False):
    scanner = Scanner({"bank": finder}, "</think>")
    return [site for _, site in scanner.feed(stream) + (scanner.cut_off() if cut_off else [])]


def positions(finder, stream, cut_off=False):
    return [site.position for site in sites(finder, stream, cut_off)]


@pytest.mark.parametrize(
    ("length", "cut_off", "expected"),
    [
        (128, False, [64]),
        (128, True, [64, 128]),
        (129, False, [64, 128]),
        (130, True, [64, 128]),
        (0, True, []),
    ],
)
def test_the_last_dense_position_counts_only_if_cut_off(length, cut_off, expected):
    assert positions(Grid(64), [Token("a")] * length, cut_off) == expected


def test_deer_probes_before_whole_word_waits_however_they_are_split():
    stream = tokens("So|.| Wait|,| a|wait| wait|ing| W|AI|T|!|\n\nwait| no")
    assert positions(Waits(PAPER.deer), stream) == [2, 8, 12]
    assert positions(Waits(replace(PAPER.deer, most=2)), stream) == [2, 8]


def test_a_marker_is_probed_at_the_next_boundary_and_a_decimal_point_is_none():
    (site,) = sites(
        Events(replace(EARLY, boundary_within=32)), tokens("Thus| the| answer| is| 3|.|14|.| Done")
    )
    assert (site.position, site.triggers) == (8, ("answer_candidate", "conclusion_marker"))


def test_a_marker_without_a_boundary_is_probed_a_fixed_distance_on():
    (site,) = sites(Events(EARLY), tokens("x| let| me| double|-check" + "| x" * 20))
    assert (site.position, site.triggers) == (10, ("reflection_transition",))


def test_a_marker_too_close_to_the_last_probe_waits_instead_of_joining_it():
    found = sites(Events(EARLY), tokens("Hence|.| However|.| x|.| y"))
    assert [(s.position, s.triggers) for s in found] == [
        (2, ("conclusion_marker",)),
        (6, ("reflection_transition",)),
    ]


def test_events_keep_to_their_start_gap_and_cap():
    found = positions(Events(PAPER.events), tokens("| Thus| x|." * 3000))
    assert len(found) == 128
    assert 256 <= found[0] < 260
    assert min(b - a for a, b in pairwise(found)) >= 32


def test_the_end_of_thinking_is_a_boundary():
    (site,) = sites(Events(EARLY), tokens("thus| x|</|think|>|y|z"))
    assert (site.position, site.thinking) == (5, False)


def test_an_entropy_drop_is_measured_against_the_earlier_tokens():
    entropies = [0.5, 0.7, 0.5, 0.7, 0.2, 0.4, 0.9]
    stream = [Token(t, e) for t, e in zip(["a", " b", " c", " d", " e", ".", " F"], entropies, strict=True)]
    (site,) = sites(Events(EARLY), stream)
    assert (site.position, site.triggers) == (6, ("entropy_drop",))
    assert (site.entropy_drop, site.entropy_z) == pytest.approx((0.3, 3.0))
    assert not sites(Events(replace(EARLY, entropy_drop=0.31)), stream)


def test_steps_end_once_per_blank_line_and_only_while_thinking():
    stream = tokens("\n\n|One|.|\n|\n|\n|Two|.\n\n|Three|\n|still|</think>|\n\n|Reply")
    stream[6] = Token("Two", margin=1.5)
    first, second = sites(Steps(), stream)
    assert (first.position, first.steps, first.margin) == (6, ("", "One."), 1.5)
    assert (second.position, second.steps) == (8, ("One.", "Two."))


def finders():
    both = Either(Steps(), Waits(PAPER.deer))
    return {
        "grid": Grid(4),
        "events": Events(EARLY),
        "waits": Waits(PAPER.deer),
        "steps": Steps(),
        "both": both,
    }


PIECES = [
    " wait",
    "Wait",
    "ing",
    " wa",
    "it",
    ".",
    "\n",
    "\n\n",
    " thus",
    " answer",
    " is",
    "",
    " ",
    "</think>",
]
streams = st.lists(st.builds(Token, st.sampled_from(PIECES), st.floats(0, 1)), max_size=80)


@given(streams, streams)
def test_later_tokens_and_chunk_sizes_change_no_site(start, rest):
    growing = Scanner(finders(), "</think>")
    early = [found for token in start for found in growing.feed([token])]
    whole = Scanner(finders(), "</think>").feed(start + rest)
    assert whole == early + growing.feed(rest)
    assert all(site.position < len(start) for _, site in early)
    assert len({(bank, site.position) for bank, site in whole}) == len(whole)


@given(streams)
def test_waits_equal_a_search_of_the_whole_text(stream):
    owner = [index for index, token in enumerate(stream) for _ in token.text]
    starts = [owner[match.start()] for match in re.finditer(r"(?i)\bwait\b", "".join(t.text for t in stream))]
    assert positions(Waits(PAPER.deer), stream, cut_off=True) == [start for start in starts if start][:30]
