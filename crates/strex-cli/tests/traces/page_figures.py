"""Checks that the figures on the page are right."""

import json
from pathlib import Path

from page_tools import GIB, PHONE, Reports, details, numbers, pixel, point, press, shown_range, size
from playwright.sync_api import Page, expect
from scale import write_trace


def figure(page: Page, name: str) -> int:
    return int(page.locator(f"#{name}").get_attribute("data-bytes") or "")


def live_sizes(trace: Path) -> list[int]:
    """The bytes live after each event, from 1, summed without strex."""
    blocks, sizes = {}, [0]
    for kind, *words in map(str.split, trace.read_text().splitlines()):
        if kind == "a":
            blocks[words[0]] = -(-int(words[1]) // 256) * 256
            sizes.append(sizes[-1] + blocks[words[0]])
        elif kind == "f":
            sizes.append(sizes[-1] - blocks.pop(words[0]))
    return sizes


def quoted_event(page: Page, live: list[int]) -> int:
    """The event in the tooltip, whose live size must be that event's own."""
    title, line, *_ = details(page).splitlines()
    [event] = numbers(title)
    assert line.split(": ")[1] == size(live[event]), (title, line, size(live[event]))
    return event


def holes_at_the_failure(page: Page) -> list[int]:
    """The holes that the script works out from the blocks, which must be the allocator's own."""
    find = "itemsAt(stop).filter((it) => it.kind === 'hole').map((it) => it.high - it.low)"
    holes = page.evaluate(find)
    stripes = page.locator("#strip .hole").all_text_contents()
    assert sorted(f"{size(hole)} free" for hole in holes) == sorted(stripes), (holes, stripes)
    return holes


def check_a_snapshots_figures(reports: Reports) -> None:
    [path] = reports.training()
    expected = json.loads(path.with_name("expected.json").read_text())[path.name]
    with reports.open(reports.training()) as page:
        assert figure(page, "peak-live") == expected["peak_live_bytes"]
        assert figure(page, "recorded") == expected["recorded_peak_reserved_bytes"]
        expect(page.locator("#peak-live")).to_have_text(size(expected["peak_live_bytes"]))
        for policy in ["tight", "tensorflow"]:
            for memory in ["pages", "regions"]:
                flags = ["--policy", policy, "--memory", memory, "--min-fit", "--json"]
                fit = json.loads(reports.strex("replay", path, *flags))["min_fit_bytes"]
                expect(page.locator(f"#fit-{policy}-{memory}")).to_contain_text(f"{fit:,}")
        expect(page.locator("#fits")).to_contain_text("earlier work")


def check_a_fragmented_job(reports: Reports) -> None:
    trace = reports.shared / "data/traces/llama-train-ckpt-varlen.trace"
    live = live_sizes(trace)
    with reports.open((trace, "--policy=tensorflow", "--limit=20GiB", "--growth=off")) as page:
        changes = page.locator("#changes")
        expect(changes).to_be_in_viewport(ratio=1)
        expect(changes).to_contain_text("STREX_ALLOCATOR_POLICY=tightThe tight policy cuts")
        expect(changes).to_contain_text("STREX_MEMORY_KIND=pagesTakes memory in small pages")

        for event in [5000, 30_000, 60_000]:
            page.mouse.move(*point(page, "timeline", event))
            assert abs(quoted_event(page, live) - event) < 200
        press(page, "Failure", *["Zoom in"] * 4)
        page.mouse.move(*point(page, "timeline", 56_321))
        assert details(page) == "Event 56,321\nLive: 10.65 GiB\nReserved: 20 GiB"
        page.mouse.move(*point(page, "timeline", 56_337))
        assert "Live: 16.38 GiB\nNot granted: 2.87 GiB" in details(page)

        expect(page.locator("#at-failure")).to_contain_text("16.38 GiB is live in 840 blocks")
        page.get_by_text("The largest blocks").click()
        rows = page.locator(".largest .row")
        expect(rows.nth(0)).to_have_text("2.87 GiB not granted")
        expect(rows.nth(1)).to_have_text("2.87 GiB × 2 35.0%")

        assert len(holes_at_the_failure(page)) == 19


def check_holes_and_the_failed_request_on_the_map(reports: Reports) -> None:
    with reports.open(reports.two_holes()) as page:
        expect(page.locator("#failure")).to_contain_text("2 GiB was free, in 2 holes")
        hole, block, other_hole = (point(page, "map", 50, at * GIB) for at in [0.5, 1.5, 3.5])
        assert pixel(page, *hole) == pixel(page, *other_hole) != pixel(page, *block)
        page.mouse.move(*other_hole)
        assert details(page) == "A hole of 1 GiB\nReserved but free\nAt address 3 GiB, at event 50"

        # The request stands beside the lower hole, and is twice as tall.
        (x, y), (_, above) = (point(page, "map", 101.5, at * GIB) for at in [1.9, 2.1])
        assert pixel(page, x + 20, y) == "204,47,60,255" != pixel(page, x + 20, above)
        page.mouse.move(x + 20, y)
        assert details(page).splitlines() == [
            "Not granted: 2 GiB",
            "Asked for at event 101",
            "The largest hole was 1 GiB",
            "logits",
        ]
        page.mouse.move(x + 7, above)
        assert details(page).endswith("weights")


def check_a_hole_crosses_pages_but_not_regions(reports: Reports) -> None:
    lines = [f"a 1 {GIB}", f"a 2 {GIB}", "f 1", "f 2", f"a 3 {2 * GIB}"]
    flags = ["--memory=regions", "--gc=off", "--limit=2GiB"]
    with reports.open((reports.trace("regions", lines), *flags)) as page:
        page.mouse.move(*point(page, "map", 4, 1.5 * GIB))
        assert details(page).startswith("A hole of 1 GiB")
    with reports.open(reports.training("--limit=5GiB")) as page:
        assert len(holes_at_the_failure(page)) > 1


def check_a_recorded_failure_on_several_streams(reports: Reports) -> None:
    lines = ["#: strex-trace 1", f"a 1 {GIB} 0 embed", f"a 2 {2 * GIB} 7 matmul"]
    lines += [f"#: oom {4 * GIB} 7 softmax", "f 2"]
    for options in [{}, PHONE]:
        with reports.open((reports.trace("recorded", lines),), **options) as page:
            assert (figure(page, "peak-live"), figure(page, "peak-demand")) == (3 * GIB, 7 * GIB)
            expect(page.locator("#changes")).to_contain_text("STREX_MEMORY_CAP=7GiB")
            expect(page.locator("#failure")).to_contain_text("4 GiB (softmax) found no room")
            held = page.locator("#at-failure")
            expect(held).to_contain_text("3 GiB is live in 2 blocks")
            expect(held).to_contain_text("2 GiB is on stream 7, 1 GiB on stream 0")
            expect(held.locator(".largest .row").first).to_have_text(
                "4 GiB softmax [stream 7] not granted"
            )
            page.mouse.move(*point(page, "timeline", 3))
            assert "Live: 3 GiB\nNot granted: 4 GiB" in details(page)
            page.mouse.move(*point(page, "map", 3, 5 * GIB))
            assert "Not granted in the recorded run" in details(page)
            assert pixel(page, *point(page, "map", 2.75, 5 * GIB)) == "218,66,78,255"
            page.mouse.move(*point(page, "map", 2, 2 * GIB))
            assert "from event 2 until 4\nAt address 1 GiB, on stream 7\nmatmul" in details(page)


def check_the_smallest_traces(reports: Reports) -> None:
    with reports.open((reports.trace("empty", ["#: strex-trace 1"]),)) as page:
        expect(page.locator("section")).to_have_count(0)
    one = reports.trace("one", ["a 1 4096"])
    for flags, text in [((), "4 KiB (4,096 bytes)"), (("--limit=1KiB",), "Not granted: 4 KiB")]:
        with reports.open((one, *flags)) as page:
            page.locator("#map").focus()
            assert details(page).startswith(text)
            for key in ["ArrowLeft", "ArrowRight", "ArrowUp", "ArrowDown", "+", "-"]:
                page.keyboard.press(key)
            assert shown_range(page) == "Events 1 to 1 of 1"


def check_a_long_trace(reports: Reports) -> None:
    """It is long enough that the page has to leave out both blocks and events."""
    seed = reports.shared / "data/traces/bert-finetune-varlen.trace"
    trace = write_trace(seed, 450_000, reports.folder / "long.trace")
    live = live_sizes(trace)
    peak = live.index(max(live))
    with reports.open((trace,)) as page:
        expect(page.locator("#charts")).to_contain_text("the rest together in grey")
        page.mouse.move(*point(page, "timeline", peak))
        assert quoted_event(page, live) == peak

        # Far from the peak, the keys skip the events that the page has no figures for.
        page.mouse.click(*point(page, "timeline", (peak + 200_000) % 400_000 + 20_000))
        events = []
        for key in ["+"] * 12 + ["Shift+ArrowRight"] * 8:
            page.keyboard.press(key)
            events += [] if key == "+" else [quoted_event(page, live)]
        assert events == sorted(set(events)) and events[-1] - events[0] > 8, events

        describe_a_gap = "(event) => describeHole(itemsAt(event).find((it) => it.kind === 'hole'))"
        assert page.evaluate(describe_a_gap, events[0])["lines"][0] == "Free, or small blocks"
        assert page.evaluate(describe_a_gap, peak - 1)["lines"][0].startswith("A hole of")
