"""The report in headless Chromium. Set CRMA_SCREENSHOTS to a folder to look at the pages."""

import os
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from pictures import QUICK
from playwright.sync_api import sync_playwright
from sheets import FAST

import crma

pytestmark = [
    pytest.mark.skipif(not shutil.which("chromium"), reason="chromium is not installed"),
    pytest.mark.usefixtures("few_candidates"),
]

MARKUP = '<img src=x onerror="alert(1)"><b id="injected">{{ 7 * 7 }}'
# Elements that stick out of the page, other than inside a box that scrolls; and tiny text.
FAULTS = """() => [...document.querySelectorAll("body *")].filter(each =>
    !each.closest("svg") && each.checkVisibility() && (
        parseFloat(getComputedStyle(each).fontSize) < 12
        || (each.getBoundingClientRect().right > innerWidth && !each.closest(".scroll"))
    )).map(each => each.outerHTML.slice(0, 100))"""
# For each path, its colour and the distinct outlines of its marks, wherever they are placed.
MARKS = r"""paths => paths.map(path => [
    getComputedStyle(path).fill,
    [...new Set(path.getAttribute("d").split(/M\d+ \d+/).slice(1))],
])"""


@pytest.fixture
def opened(request):
    """Opens a run's report on a laptop and on a phone, checks it, and gives the phone's page."""
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))

        def open_(run):
            address = Path(run, "report.html").resolve().as_uri()
            for width in (1100, 360):
                page, events = browser.new_page(viewport={"width": width, "height": 740}), []
                for event in ("request", "console", "dialog", "pageerror"):
                    page.on(
                        event, lambda each, seen=events: seen.append(getattr(each, "url", each))
                    )
                page.goto(address)
                assert [each for each in events if not str(each).startswith("data:")] == [address]
                assert page.evaluate(FAULTS) == []
                assert page.evaluate("document.documentElement.scrollWidth") <= width
                assert page.evaluate("[...document.images].every(each => each.naturalWidth)")
                assert page.locator("script, #injected, a, iframe").count() == 0
                if folder := os.environ.get("CRMA_SCREENSHOTS"):
                    page.screenshot(
                        path=Path(folder, f"{request.node.name}-{width}.png"), full_page=True
                    )
            return page

        yield open_


def test_images(labs, opened, real_maps):
    Path("lab_c/bar").rename(f"lab_c/{MARKUP}")
    model = crma.adapt(["lab_a", "lab_b"], "lab_c", out="run", samples=True, **QUICK)
    crma.report("run", scores=model.evaluate("lab_c"), quiet=True)
    page = opened("run")
    assert page.locator("#samples img").count() >= 24 and page.locator("#cams img").count() == 24
    assert page.locator(".figure").first.bounding_box()["y"] < 300
    assert MARKUP in page.locator(".scores").inner_text()


def test_markup_in_names_and_cells_stays_text(here, opened):
    def table(seed):
        ill = np.random.default_rng(seed).random(60) < 0.5
        cells = {MARKUP: np.where(ill, MARKUP, "w" * 300), "size": ill + np.arange(60) / 50}
        return pd.DataFrame(cells | {"label": np.where(ill, MARKUP, "=1+" + "1" * 200)})

    model = crma.adapt(
        {MARKUP: table(0), "b" * 200: table(1)}, table(2), out="run", samples=True, **FAST
    )
    crma.report("run", costly=False, scores=model.evaluate(table(2)))
    page = opened("run")
    for section in ("#columns", "#sources", "#classes", "#samples", ".scores"):
        assert MARKUP in page.locator(section).inner_text()


def test_345_classes_from_30_sources(here, opened, real_maps):
    rng = np.random.default_rng(0)
    centres, y = rng.normal(size=(345, 16)), np.arange(345)
    names = np.array([f"kind of thing {k}" for k in y])
    domains = {f"hospital {at}": (rng.normal(centres[y], 0.5), names) for at in range(31)}
    target = domains.pop("hospital 30")
    options = FAST | {"steps": 20, "method": "crma", "learning_rate": 0.02}
    model = crma.adapt(domains, target[0], out="run", samples=True, **options)
    crma.report("run", costly=False, scores=model.evaluate(target))
    page = opened("run")
    assert page.evaluate("document.documentElement.scrollHeight") < 20 * 740
    assert Path("run/report.html").stat().st_size < 1_000_000
    assert page.locator("#classes tbody tr").count() == 345
    assert page.locator("#classes tbody tr:visible").count() == 12
    assert page.locator("#sources .spark").count() == 30


def test_no_mark_is_told_apart_by_colour_alone(here, opened):
    rng, y = np.random.default_rng(0), np.arange(100) % 10
    *sources, target = [(rng.normal(np.eye(10)[y], 0.1), y) for _ in range(11)]
    crma.adapt(sources, target[0], out="run", method="pooled", **FAST | {"steps": 40})
    page = opened("run")
    for colouring, n_groups in ((".by-source", 11), (".by-class", 10)):
        legend = page.locator(f"{colouring} .legend path").evaluate_all(MARKS)
        shape_of = dict(legend)
        assert len(shape_of) == len({shape for (shape,) in shape_of.values()}) == n_groups
        drawn = page.locator(f"{colouring} .map path").evaluate_all(MARKS)
        assert {colour for colour, shapes in drawn if shapes} == shape_of.keys()
        assert all(shapes == shape_of[colour] for colour, shapes in drawn if shapes)
    outline = "paths => [...new Set(paths.map(path => getComputedStyle(path).stroke))]"
    assert page.locator(".by-class .map .source").evaluate_all(outline) == ["none"]
    assert page.locator(".by-class .map .target").evaluate_all(outline) == ["rgb(0, 0, 0)"]
