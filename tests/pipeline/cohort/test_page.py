import shutil
from pathlib import Path

import pytest
from playwright.sync_api import sync_playwright

QUIET = "gpu quic background-networking component-update sync"
HOSTILE = "<img src=x onerror=document.title=1>"


@pytest.mark.skipif(not shutil.which("chromium"), reason="needs chromium on PATH")
def test_the_page_in_a_browser(scan, run):
    scan("small.nii", shape=(12, 13, 14)), scan("large.nii")
    Path("m.csv").write_text(f"id,image\n007,large.nii\n{HOSTILE},small.nii\n<b>,<i>gone.nii\n")
    run("m.csv", format="nifti")
    alone = shutil.copy("out/report.html", Path("alone.html").resolve())
    with sync_playwright() as playwright:
        flags = ["--no-first-run", *(f"--disable-{feature}" for feature in QUIET.split())]
        page = playwright.chromium.launch(executable_path=shutil.which("chromium"), args=flags).new_page()
        requests, complaints = [], []
        page.on("request", lambda request: requests.append(request.url))
        page.on("console", complaints.append)
        page.on("pageerror", complaints.append)
        page.goto(alone.as_uri())
        shown = page.locator("figure:visible b")

        assert page.title() == "Supervoxels: 2 finished, 1 failed"
        assert shown.all_inner_texts() == ["007", HOSTILE]
        assert page.inner_text("#failures th") == "<b>"
        assert "<i>gone.nii does not exist" in page.inner_text("#failures td")
        widths = page.evaluate(
            "Promise.all([...document.images].map(i => i.decode().then(() => i.naturalWidth)))"
        )
        assert len(widths) == 2 and min(widths) > 100
        page.select_option("#order", "count")
        assert shown.all_inner_texts() == [HOSTILE, "007"]
        page.fill("#find", "07")
        assert shown.all_inner_texts() == ["007"]
        assert (requests, complaints) == ([alone.as_uri()], [])
