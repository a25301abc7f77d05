"""Loads reports in headless Chromium, and checks their figures and their interactions.

Usage: page.py STREX SHARED_DIR
"""

import json
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from playwright.sync_api import Browser, Page, expect, sync_playwright
from scale import write_trace

STREX, SHARED = map(Path, sys.argv[1:])
GIB = 1 << 30
PATIENCE_MS = 120_000
NEXT_FRAME = "() => new Promise(done => requestAnimationFrame(() => requestAnimationFrame(done)))"


def strex(*args: str | Path) -> str:
    return subprocess.run([STREX, *args], check=True, stdout=subprocess.PIPE, text=True).stdout


@contextmanager
def report(browser: Browser, folder: Path, *args: str | Path) -> Iterator[Page]:
    """Opens a report, which must raise no error and request nothing but itself."""
    path = folder / "report.html"
    answer = strex("report", *args, "-o", path).splitlines()[0]
    assert path.stat().st_size < 10_000_000
    page = browser.new_page(viewport={"width": 1200, "height": 1400}, offline=True)
    page.set_default_timeout(PATIENCE_MS)
    errors: list[str] = []
    requests: list[str] = []
    page.on("pageerror", lambda error: errors.append(str(error)))
    page.on("console", lambda log: errors.append(log.text) if log.type == "error" else None)
    page.on("request", lambda request: requests.append(request.url))
    page.goto(path.as_uri())
    expect(page.locator("h1")).to_have_text(answer)
    yield page
    assert (errors, requests) == ([], [path.as_uri()]), (errors, requests)
    page.close()


def figure(page: Page, name: str) -> int:
    return int(page.locator(f"#{name}").get_attribute("data-bytes") or "")


def point(page: Page, across: float, up: float) -> tuple[float, float]:
    """A place on the address map, as shares of its width and height."""
    box = page.locator("#map").bounding_box()
    assert box
    left, bottom = box["x"] + 74, box["y"] + box["height"] - 24
    return left + across * (box["width"] - 84), bottom - up * (box["height"] - 44)


def check_figures(browser: Browser, folder: Path) -> None:
    snapshots = SHARED / "data/snapshots"
    name = "transformer-training.pickle"
    expected = json.loads((snapshots / "expected.json").read_text())[name]
    with report(browser, folder, snapshots / name) as page:
        assert figure(page, "peak-live") == expected["peak_live_bytes"]
        assert figure(page, "recorded") == expected["recorded_peak_reserved_bytes"]
        expect(page.locator("#peak-live")).to_have_text(
            f"{expected['peak_live_bytes'] / GIB:.2f} GiB"
        )
        for policy in ["tight", "tensorflow"]:
            for memory in ["pages", "regions"]:
                flags = ["--policy", policy, "--memory", memory, "--min-fit", "--json"]
                fit = json.loads(strex("replay", snapshots / name, *flags))["min_fit_bytes"]
                expect(page.locator(f"#fit-{policy}-{memory}")).to_contain_text(f"{fit:,}")
        expect(page.locator("#fits")).to_contain_text("earlier work")
        page.locator("#peak summary", has_text="optimizer.py").first.click()
        expect(page.locator("#peak details[open] pre")).to_contain_text("optimizer.py")


def check_hover_zoom_and_failure(browser: Browser, folder: Path) -> None:
    label = "</script><img src=x onerror=alert(1)>"
    trace = folder / "small.trace"
    lines = [f"a 1 {GIB}", f"a 2 {GIB} 5 {label}", f"a 3 {GIB}", "f 1"]
    lines += ["a 4 256", "f 4"] * 48 + [f"a 5 {2 * GIB}"]
    trace.write_text("\n".join(lines))
    with report(browser, folder, trace, "--memory=regions", "--growth=off", "--limit=4GiB") as page:
        expect(page.locator("#failure")).to_contain_text("2 GiB was free, in 2 holes")
        expect(page.locator("#strip .hole")).to_have_count(2)
        pixel = """([x, y]) => {
            const map = document.getElementById("map"), box = map.getBoundingClientRect();
            return map.getContext("2d").getImageData(x - box.x, y - box.y, 1, 1).data.join();
        }"""
        hole, block, other_hole = (point(page, 0.5, up) for up in [0.1, 0.35, 0.9])
        colours = [page.evaluate(pixel, list(at)) for at in [hole, block, other_hole]]
        assert colours[0] == colours[2] != colours[1], colours

        tip = page.locator("#tip")
        page.mouse.move(*block)
        expect(tip).to_contain_text(f"At 1 GiB, on stream 5, from event 2 on\n{label}")
        expect(page.locator("img")).to_have_count(0)
        page.mouse.move(*hole)
        expect(tip).to_be_hidden()

        # Zooms into that block, which then lies where the hole was.
        page.mouse.move(*point(page, 20 / 101, 0.3))
        page.mouse.down()
        page.mouse.move(*point(page, 60 / 101, 0.4))
        page.mouse.up()
        expect(page.locator("#range")).to_have_text("Events 20 to 60.")
        page.mouse.move(*hole)
        expect(tip).to_contain_text(label)
        page.get_by_role("button", name="All").click()
        expect(page.locator("#range")).to_have_text("Events 0 to 101.")


def check_a_long_trace(browser: Browser, folder: Path) -> None:
    seed_trace = SHARED / "data/traces/bert-finetune-varlen.trace"
    with report(browser, folder, write_trace(seed_trace, 2_500_000, folder / "long.trace")) as page:
        expect(page.locator("#range")).to_have_text("Events 0 to 2,500,000.")
        page.get_by_role("button", name="Zoom in").click()
        expect(page.locator("#range")).to_have_text("Events 625,000 to 1,875,000.")
        load = page.evaluate("performance.getEntriesByType('navigation')[0].duration")
        redraws = []
        for button in ["#zoom-all", "#zoom-in"] * 3:
            start = time.monotonic()
            page.locator(button).dispatch_event("click")
            page.evaluate(NEXT_FRAME)
            redraws.append(time.monotonic() - start)
        print(f"2,500,000 events: loaded in {load:.0f} ms, zoomed in {min(redraws) * 1000:.0f} ms")


def main() -> None:
    expect.set_options(timeout=PATIENCE_MS)
    with sync_playwright() as playwright, tempfile.TemporaryDirectory() as folder:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        for check in [check_figures, check_hover_zoom_and_failure, check_a_long_trace]:
            check(browser, Path(folder))
            print(f"ok {check.__name__}", flush=True)


if __name__ == "__main__":
    main()
