"""Checks that the charts can be used with a mouse, with a finger and with keys."""

from page_tools import GIB, MARKUP, PHONE, Reports, details, numbers, point, press, shown_range
from playwright.sync_api import Page, expect

EVERYTHING = "Events 1 to 101 of 101"


def drag(page: Page, start: tuple[float, float], end: tuple[float, float]) -> None:
    page.mouse.move(*start)
    page.mouse.down()
    page.mouse.move(*end)
    page.mouse.up()


def assert_small_and_beside(page: Page, x: float, y: float, most: float) -> None:
    """The tooltip is on the screen, not on the point, and at most that share of the map."""
    tip, chart = page.locator("#tip").bounding_box(), page.locator("#map").bounding_box()
    assert tip and chart
    expect(page.locator("#tip")).to_be_in_viewport(ratio=0.99)
    away = max(
        tip["x"] - x, x - tip["x"] - tip["width"], tip["y"] - y, y - tip["y"] - tip["height"]
    )
    assert 0 < away < 40, (tip, x, y)
    assert tip["width"] * tip["height"] < most * chart["width"] * chart["height"], tip


def check_pinning_and_copying_details(reports: Reports) -> None:
    with reports.open(reports.two_holes()) as page:
        block = point(page, "map", 50, 1.5 * GIB)
        page.mouse.move(*block)
        text = details(page)
        assert text.endswith(f"to the failure\nAt address 1 GiB, on stream 5\n{MARKUP}"), text
        expect(page.locator("img")).to_have_count(0)
        page.mouse.move(5, 5)
        assert details(page) == ""

        page.mouse.click(*block)
        page.mouse.move(*point(page, "map", 10, 3.5 * GIB))
        page.locator("#tip .label").click(click_count=3)
        assert page.evaluate("getSelection().toString()").strip() == MARKUP
        assert details(page) == text
        press(page, "Close the details")
        assert details(page) == ""


def check_details_with_a_stack_stay_small(reports: Reports) -> None:
    for options, most in [({}, 0.15), (PHONE, 0.5)]:
        with reports.open(reports.training(), **options) as page:
            [event, address] = page.evaluate("""() => {
                const hasStack = (label) => data.labels[label][0].length > 15;
                const { t0, t1, low, high } = blockItem(blocks.label.findIndex(hasStack));
                show({ t0: t0 - 50, t1: t1 + 50, a0: 2 * low - high, a1: 2 * high - low });
                return [(t0 + t1) / 2, (low + high) / 2];
            }""")
            at = point(page, "map", event, address)
            (page.touchscreen.tap if options else page.mouse.click)(*at)
            assert ".py:" in details(page)
            assert_small_and_beside(page, *at, most)
            page.locator("#tip summary").click()
            page.evaluate("dispatchEvent(new Event('resize'))")
            expect(page.locator("#tip [open] .own")).to_contain_text("cs336")


def check_the_keys(reports: Reports) -> None:
    with reports.open(reports.two_holes()) as page:
        expect(page.locator("#map")).to_have_accessible_description(
            page.locator("#keys").inner_text()
        )
        page.locator("#zoom-all").focus()
        for key, text in [
            ("Tab", "Not granted: 2 GiB"),
            ("ArrowUp", MARKUP),
            ("ArrowUp", "weights"),
            ("ArrowUp", "At address 3 GiB, at event 101"),
            ("Shift+ArrowLeft", "At address 3 GiB, at event 100"),
            ("ArrowLeft", "At address 3 GiB, at event 97"),
            ("ArrowDown", "1 GiB (1,073,741,824 bytes)\nLive from event 3"),
        ]:
            page.keyboard.press(key)
            assert text in details(page), (key, details(page))

        for key in ["Control++", "Control+-", "Meta+="]:
            page.keyboard.press(key)
            assert shown_range(page) == EVERYTHING
        page.keyboard.press("+")
        assert shown_range(page).startswith("Events 51 to 101 of 101, addresses")
        page.keyboard.press("Control+-")
        assert shown_range(page) != EVERYTHING
        page.keyboard.press("0")
        assert shown_range(page) == EVERYTHING

        page.keyboard.press("Tab")
        expect(page.locator("#unpin")).to_be_focused()
        page.keyboard.press("Escape")
        assert details(page) == ""
        expect(page.locator("#map")).to_be_focused()

        page.locator("#timeline").focus()
        page.keyboard.press("Shift+ArrowLeft")
        assert details(page) == "Event 96\nLive: 2 GiB\nReserved: 4 GiB"


def check_the_wheel_scrolls_the_page(reports: Reports) -> None:
    with reports.open(reports.two_holes()) as page:
        for chart in ["timeline", "map"]:
            page.mouse.move(*point(page, chart, 50))
            before = page.evaluate("scrollY")
            page.mouse.wheel(0, -50)
            page.wait_for_function("(before) => scrollY === before - 50", arg=before)
            assert shown_range(page) == EVERYTHING
        page.mouse.move(*point(page, "map", 50, 2 * GIB))
        page.keyboard.down("Control")
        page.mouse.wheel(0, -100)
        expect(page.locator("#range")).to_have_text("Events 15 to 86 of 101")


def check_zooming_out_ends_with_everything(reports: Reports) -> None:
    with reports.open(reports.two_holes()) as page:
        drag(page, point(page, "map", 21, 1.2 * GIB), point(page, "map", 60, 1.4 * GIB))
        assert shown_range(page).startswith("Events 21 to 60 of 101, addresses 1.")
        press(page, "Later")
        assert shown_range(page).startswith("Events 41 to")
        press(page, "Zoom out", "Zoom out")
        assert shown_range(page) == EVERYTHING


def check_zooming_in_closes_on_the_peak(reports: Reports) -> None:
    for options in [{}, PHONE]:
        with reports.open(reports.late_peak(), **options) as page:
            press(page, "Peak", *["Zoom in"] * 6)
            events, addresses = shown_range(page).split(", ")
            assert numbers(events) == [898, 906, 1003], events
            assert addresses == "addresses 5.16 GiB to 8.16 GiB", addresses
            at = point(page, "map", 902, 7.5 * GIB)
            (page.touchscreen.tap if options else page.mouse.click)(*at)
            assert details(page).endswith("spike")
