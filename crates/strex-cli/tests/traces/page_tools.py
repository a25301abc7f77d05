"""Writes the reports that the browser checks share, and finds places on their charts."""

import re
import subprocess
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from playwright.sync_api import Browser, Page

GIB = 1 << 30
PATIENCE_MS = 60_000
PHONE = {"viewport": {"width": 375, "height": 700}, "has_touch": True}
MARKUP = "</script><img src=x onerror=alert(1)>"
NEXT_FRAME = "() => new Promise(done => requestAnimationFrame(() => requestAnimationFrame(done)))"


class Reports:
    """Writes each report once. The methods named after a job give the arguments for `open`."""

    def __init__(self, browser: Browser, strex: Path, shared: Path, folder: Path) -> None:
        self.browser, self.program, self.shared, self.folder = browser, strex, shared, folder
        self.written: dict[tuple, tuple[Path, str]] = {}

    def strex(self, *args) -> str:
        command = [self.program, *args]
        return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout

    def trace(self, name: str, lines: list[str]) -> Path:
        path = self.folder / f"{name}.trace"
        path.write_text("".join(f"{line}\n" for line in lines))
        return path

    def two_holes(self) -> tuple:
        """Fails at event 101 asking for 2 GiB, with holes of 1 GiB below and above two blocks."""
        lines = [f"a 1 {GIB}", f"a 2 {GIB} 5 {MARKUP}", f"a 3 {GIB} 0 weights", "f 1"]
        lines += ["a 4 256", "f 4"] * 48 + [f"a 5 {2 * GIB} 0 logits"]
        return self.trace("holes", lines), "--memory=regions", "--growth=off", "--limit=4GiB"

    def late_peak(self) -> tuple:
        """Has 1,003 events. At event 902, a block of 1 GiB on top of 7 GiB makes the peak."""
        small = ["a 2 256", "f 2"]
        lines = [f"a 1 {7 * GIB}", *small * 450, f"a 3 {GIB} 0 spike", "f 3", *small * 50]
        return (self.trace("peak", lines),)

    def training(self, *flags: str) -> tuple:
        return self.shared / "data/snapshots/transformer-training.pickle", *flags

    @contextmanager
    def open(self, args: tuple, script: str = "", **options) -> Iterator[Page]:
        """Opens a report, which must raise no error and request nothing but itself."""
        if args not in self.written:
            path = self.folder / f"{len(self.written)}.html"
            self.written[args] = path, self.strex("report", *args, "-o", path).splitlines()[0]
        path, answer = self.written[args]
        assert path.stat().st_size < 10_000_000
        options = {"viewport": {"width": 1200, "height": 800}, **options}
        page = self.browser.new_page(offline=True, **options)
        page.set_default_timeout(PATIENCE_MS)
        errors: list[str] = []
        requests: list[str] = []
        page.on("pageerror", lambda error: errors.append(str(error)))
        page.on("console", lambda log: errors.append(log.text) if log.type == "error" else None)
        page.on("request", lambda request: requests.append(request.url))
        page.add_init_script(script)
        page.goto(path.as_uri())
        assert page.locator("h1").text_content() == answer
        yield page
        assert (errors, requests) == ([], [path.as_uri()]), (errors, requests)
        page.close()


def point(page: Page, chart: str, event: float, address: float = 0) -> tuple[float, float]:
    """Scrolls a chart into sight, and gives the place of an event (from 1) and an address on it."""
    x, y = page.evaluate(
        """([id, event, address]) => {
            const canvas = document.getElementById(id), f = frame(canvas);
            canvas.scrollIntoView({ block: "nearest" });
            const box = canvas.getBoundingClientRect();
            return [box.x + f.x(event - 0.5), box.y + Math.min(f.y(address), f.bottom - 1)];
        }""",
        [chart, event, address],
    )
    return x, y


def pixel(page: Page, x: float, y: float) -> str:
    """The colour of the map at a place that `point` gave."""
    read = """([x, y]) => {
        const canvas = document.getElementById("map"), box = canvas.getBoundingClientRect();
        return canvas.getContext("2d").getImageData(x - box.x, y - box.y, 1, 1).data.join();
    }"""
    return page.evaluate(read, [x, y])


def details(page: Page) -> str:
    """The text of the tooltip, once the page has handled its input. It is empty if hidden."""
    page.evaluate(NEXT_FRAME)
    return page.evaluate("$('tip').hidden ? '' : $('tip-text').innerText")


def shown_range(page: Page) -> str:
    page.evaluate(NEXT_FRAME)
    return page.locator("#range").inner_text()


def press(page: Page, *buttons: str) -> None:
    for name in buttons:
        page.get_by_role("button", name=name, exact=True).click()


def numbers(text: str) -> list[int]:
    return [int(number.replace(",", "")) for number in re.findall(r"\d[\d,]*", text)]


def size(count: int) -> str:
    """A size as the page prints it."""
    power = min(max(count.bit_length() - 1, 0) // 10, 3)
    number = f"{count / 1024**power:.2f}".rstrip("0").rstrip(".")
    return f"{number} {['B', 'KiB', 'MiB', 'GiB'][power]}"
