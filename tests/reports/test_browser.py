"""The page in headless Chromium, with no network."""

import json
import shutil

import pytest
from PIL import Image
from playwright.sync_api import sync_playwright
from support.all_rounder import FORMULA, MARKUP

CHROMIUM = shutil.which("chromium") or shutil.which("chromium-browser") or shutil.which("google-chrome")
pytestmark = pytest.mark.skipif(not CHROMIUM, reason="needs Chromium")


@pytest.fixture(scope="module")
def browser(finished):
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=CHROMIUM)


@pytest.fixture
def page(browser, finished, tmp_path):
    """The page away from its folder. A test fails on any console message, error, dialog or request."""
    address = shutil.copy(finished.page, tmp_path / "alone.html").as_uri()
    page, faults = browser.new_page(offline=True), []
    for event in ("console", "pageerror", "dialog"):
        page.on(event, lambda fault: faults.append(fault))
    page.on("request", lambda r: r.url == address or r.url.startswith("data:") or faults.append(r.url))
    page.goto(address)
    yield page
    page.close()
    assert faults == []


def point(page, plot, spot):
    plot.scroll_into_view_if_needed()
    box = plot.bounding_box()
    at = box["x"] + spot[0] * box["width"], box["y"] + spot[1] * box["height"]
    page.mouse.move(*at)
    return at


def test_pointing_at_a_rule_shows_it(page, finished):
    figure, card = page.locator(".explorer figure:visible"), page.locator("#rule-card")
    shown, (selected, *_) = card.locator(".rule"), finished.rows("FROM selections")
    assert shown.inner_text() == selected["rule_id"]

    # The rule that saves most is the last blue mark from the left, in the picture itself.
    picture = Image.open(finished.page.parent / "figures/frontier.png").convert("RGB")
    width, height = picture.size
    blue = (
        (x / width, y / height)
        for x in range(width - 1, 0, -1)
        for y in range(int(0.8 * height))
        if picture.getpixel((x, y)) == (0x00, 0x72, 0xB2)
    )
    at = point(page, figure.locator(".plot"), next(blue))
    rows = finished.rows("FROM rule_summary WHERE scope = 'dev'")
    pointed = next(row for row in rows if row["rule_id"] == shown.inner_text())
    assert pointed["net_saving"] == max(row["net_saving"] for row in rows)
    cells = card.locator(".current td").all_inner_texts()
    assert cells == ["dev", f"{pointed['net_saving']:.1%}", f"{pointed['drop_pp']:.2f}", "none"]

    page.mouse.move(0, 0)
    assert shown.inner_text() == selected["rule_id"]
    page.mouse.click(*at)
    page.get_by_role("button", name="test", exact=True).click()
    assert shown.inner_text() == pointed["rule_id"]
    assert card.locator(".current td").first.inner_text() == "test"
    figure.locator(".plot").press("ArrowLeft")
    assert shown.inner_text() != pointed["rule_id"]


def test_the_viewer_shows_the_stop_and_the_correction_that_it_cut_off(page, finished):
    name, rule = page.locator("#trajectory :checked").inner_text(), page.inner_text("#trajectory-rule-id")
    (stop,) = finished.rows(f"FROM rule_stops WHERE trajectory_id = '{name}' AND rule_id = '{rule}'")
    probes = finished.rows(f"FROM graded_probes WHERE trajectory_id = '{name}' AND bank = 'dense'")
    assert stop["baseline_correct"] and not stop["correct"]
    assert f"stops at token {stop['position']} with <b>0." in page.inner_text("#outcome")
    assert page.locator("#stream .dot").count() == len(probes)
    assert page.inner_text("#later-title") == "The correction that it cut off"
    assert page.inner_text("#later mark") == str(min(p["position"] for p in probes if p["correct"]))
    assert "Wait, they are both positive" in "".join(page.locator("#later .skipped").all_inner_texts())

    page.locator("#stream .dot").last.click()
    assert page.inner_text("#later mark") == str(max(p["position"] for p in probes))
    page.select_option("#trajectory-rule", index=0)
    assert page.inner_text("#trajectory-rule-id") != rule
    page.click("#next-trajectory")
    assert page.locator("#trajectory :checked").inner_text() != name
    data = json.loads(page.text_content("#trajectory-data"))
    page.evaluate("""() => {
        const [trajectories, rules] = document.querySelectorAll("#trajectories select");
        const visit = (select, then) => [...select.options].forEach((_, index) => {
            select.selectedIndex = index;
            select.dispatchEvent(new Event("change"));
            then();
        });
        visit(trajectories, () => visit(rules, () => {}));
    }""")
    assert page.text_content("#whole-text") == data["trajectories"][-1]["text"]


def test_what_models_and_users_wrote_stays_text(page):
    assert page.text_content("#problem").endswith(MARKUP)
    assert page.text_content("#whole-text").startswith(MARKUP)
    assert MARKUP in page.text_content("#table-multipliers")
    choices = page.locator("#transcript option").all_text_contents()
    page.select_option("#transcript", index=max(i for i, text in enumerate(choices) if MARKUP in text))
    transcript = page.locator(".transcript:visible")
    assert transcript.locator("pre").text_content() == MARKUP
    assert transcript.locator("b.right").text_content() == FORMULA
    assert page.title() == "custom · unsettled"
    assert page.locator("img[src=x], script:not([type])").count() == 1  # the page's own script


def test_a_transcript_sets_public_beside_private(page, finished):
    choices = page.locator("#transcript option").all_text_contents()
    index = next(i for i, text in enumerate(choices) if text.startswith("cohesion · hidden_profile"))
    page.select_option("#transcript", index=index)
    turns = finished.rows(
        f"FROM transcripts WHERE instruction = 'cohesion' AND task_id = '{choices[index].split(' · ')[2]}' "
        "ORDER BY agent, round"
    )
    transcript = page.locator(".transcript:visible")
    said = [turn[side] for turn in turns for side in ("public", "private")]
    assert transcript.locator("td span").all_text_contents() == said
    assert transcript.get_by_text("withheld").count() == sum(bool(turn["withheld"]) for turn in turns) > 0


def test_nothing_runs_off_a_narrow_screen(page):
    page.set_viewport_size({"width": 360, "height": 740})
    page.evaluate("document.querySelectorAll('details').forEach((part) => (part.open = true))")
    assert page.evaluate("document.documentElement.scrollWidth") == 360
    assert page.evaluate("[...document.images].every((image) => image.naturalWidth > 0)")
