"""Loads reports in headless Chromium, and runs every `check_` function of the page_*.py files.

Usage: page.py STREX SHARED_DIR [WORD]

With WORD, only the checks that have it in their names run.
"""

import shutil
import sys
import tempfile
from pathlib import Path

import page_figures
import page_input
import page_looks
from page_tools import PATIENCE_MS, Reports
from playwright.sync_api import expect, sync_playwright


def main(strex: str, shared: str, word: str = "") -> None:
    checks = [
        check
        for module in [page_figures, page_input, page_looks]
        for name, check in vars(module).items()
        if name.startswith("check_") and word in name
    ]
    assert checks, f"no check has `{word}` in its name"
    expect.set_options(timeout=PATIENCE_MS)
    with sync_playwright() as playwright, tempfile.TemporaryDirectory() as folder:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        reports = Reports(browser, Path(strex), Path(shared), Path(folder))
        for check in checks:
            check(reports)
            print(f"ok {check.__name__}", flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
