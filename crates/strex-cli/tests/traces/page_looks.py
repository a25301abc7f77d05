"""Checks that the page can be read: on a phone, in forced colours, and where labels are crowded."""

from page_tools import PHONE, Reports, press, shown_range
from playwright.sync_api import expect

OPEN_ALL = "document.querySelectorAll('details').forEach((details) => (details.open = true))"

# Text that leaves its card, and figures that are broken over two lines.
MISFITS = """() => [...document.querySelectorAll("section *, .figures dd")].filter((element) => {
    const range = document.createRange();
    range.selectNodeContents(element);
    const [box, card] = [range, element.closest("section, dl.figures > div")]
        .map((it) => it.getBoundingClientRect());
    const isBroken = element.matches(".size, .count, .share, td b, dd[id]") && box.height > 32;
    return box.width > 0 && (box.right > card.right || box.left < card.left || isBroken);
}).map((element) => element.outerHTML.slice(0, 200))"""

# Notes each text that the timeline draws, with its colour and its left and right ends.
NOTE_TEXTS = """
const fillText = CanvasRenderingContext2D.prototype.fillText;
window.texts = {};
CanvasRenderingContext2D.prototype.fillText = function (text, x, ...rest) {
    const ends = { left: x, right: x + this.measureText(text).width };
    if (this.canvas.id === "timeline") texts[text] = { ...ends, color: this.fillStyle };
    fillText.call(this, text, x, ...rest);
};"""


def check_narrow_screens(reports: Reports) -> None:
    for args in [reports.training("--limit=5GiB"), reports.two_holes()]:
        with reports.open(args, **PHONE) as page:
            page.evaluate(OPEN_ALL)
            for width in [375, 540, 730]:
                page.set_viewport_size({"width": width, "height": 700})
                assert page.evaluate("document.documentElement.scrollWidth") == width
                assert page.evaluate(MISFITS) == [], page.evaluate(MISFITS)
                widths = page.locator(".name").evaluate_all("all => all.map(it => it.offsetWidth)")
                assert min(widths) > 190, (width, min(widths))
                stacks = page.locator(".stack").evaluate_all(
                    "all => all.map(it => it.offsetHeight)"
                )
                assert max(stacks, default=0) < 1000, (width, max(stacks))


def check_the_lines_of_code_come_before_the_charts(reports: Reports) -> None:
    with reports.open(reports.training()) as page:
        expect(page.locator(".holders")).to_be_in_viewport(ratio=1)
        names = page.locator(".holders .name").all_text_contents()
        assert len(set(names)) == len(names) and "step (optimizer.py:80)" in names, names
        page.locator(".holders summary", has_text="optimizer.py:80").press("Enter")
        expect(page.locator("[open] .own")).to_contain_text("cs336_basics/optimizer.py:80")

        lacks_own = (
            "all => all.map(it => it.textContent.includes('.py:') && !it.querySelector('.own'))"
        )
        lacking = page.locator(".stack").evaluate_all(lacks_own)
        assert len(lacking) > 10 and not any(lacking), lacking


def check_the_peak_and_the_failure_are_named_apart(reports: Reports) -> None:
    lines = ["a 1 1024", "a 2 1024", *["a 3 256", "f 3"] * 200, "a 4 4096", "a 5 4096"]
    for options in [{}, PHONE]:
        args = (reports.trace("crowded", lines), "--limit=4KiB")
        with reports.open(args, NOTE_TEXTS, **options) as page:
            for button in ["All", "Failure"]:
                page.evaluate("texts = {}")
                press(page, button)
                shown_range(page)
                texts, width = page.evaluate("[texts, timeline.clientWidth]")
                failure, peak = texts["out of memory"], texts["peak"]
                assert 0 < failure["left"] < failure["right"] < peak["left"], texts
                assert peak["right"] <= width + 0.01, texts


def check_forced_colours(reports: Reports) -> None:
    for scheme, ink in [("light", "#000000"), ("dark", "#ffffff")]:
        options = {"forced_colors": "active", "color_scheme": scheme}
        with reports.open(reports.two_holes(), NOTE_TEXTS, **options) as page:
            paint = "(it) => getComputedStyle(it).background"
            blank = page.locator("#charts").evaluate(paint)
            for legend in page.locator(".legend").all():
                paints = legend.locator("i").evaluate_all(f"all => all.map({paint})")
                assert len({blank, *paints}) == len(paints) + 1 > 2, paints
            assert page.evaluate("texts['0'].color") == ink
