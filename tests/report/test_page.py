"""The report in a real browser."""

import io
import os
import shutil

import numpy as np
import pytest

import batching
from batching.report import compare
from batching.report.marks import COLOURS
from batching.timing import AllReduce, CostModel
from tests.support import need

MARKUP = "<img src=x onerror=alert(1)>\"'&amp;<script>"
LONG_NAME = "long" * 30
FLAGS = [
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
]


@pytest.fixture(scope="module")
def browser():
    program = shutil.which("chromium") or shutil.which("chromium-browser")
    if not program:
        (pytest.fail if os.environ.get("CI") else pytest.skip)("chromium is not on PATH")
    with need("playwright.sync_api").sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=program, args=FLAGS)
        yield browser
        browser.close()


@pytest.fixture(scope="module")
def report(tmp_path_factory, lengths):
    folder = tmp_path_factory.mktemp("report")
    source = folder / f"{MARKUP}.tsv"
    source.write_text("id\tduration\n" + "".join(f"u{i}\t{x}\n" for i, x in enumerate(lengths)))
    others = batching.SortedBatchSampler(lengths, batch_size=10)
    comparison = compare(
        batching.read_corpus(source),
        batch_size=8,
        world_size=2,
        batches={MARKUP: others, LONG_NAME: list(others)},
        cost_model=CostModel(per_padded=0.01),
        all_reduce=AllReduce(1e8, 1e9),
    )
    comparison.to_html(folder / "report.html")
    return comparison, (folder / "report.html").as_uri()


@pytest.mark.slow
@pytest.mark.parametrize(("scheme", "width"), [("light", 1000), ("dark", 1000), ("light", 340)])
def test_the_page(browser, report, scheme, width):
    comparison, address = report
    page = browser.new_page(color_scheme=scheme, viewport={"width": width, "height": 700})
    requests, complaints = [], []
    page.on("request", lambda request: requests.append(request.url))
    page.on("console", lambda message: complaints.append(message.text))
    page.goto(address)
    assert (len(requests), complaints) == (1, [])
    assert page.locator("script, img, [src], a").count() == 0

    assert f"{MARKUP}.tsv" in page.inner_text("main > p")
    assert page.locator("tbody th").all_inner_texts()[-2:] == [MARKUP, LONG_NAME]
    paddings = page.locator("td[data-heading=padding]").all_inner_texts()
    assert paddings == [f"{row.padding:.1%}" for row in comparison.rows]
    assert page.locator("dd").all_inner_texts() == [row.code for row in comparison.rows[:-2]]

    # Nothing needs scrolling sideways, and no text in a chart is tiny or off the screen.
    assert page.evaluate("document.documentElement.scrollWidth") <= width
    boxes = page.locator("td, svg text").evaluate_all(
        "all => all.map(one => one.getBoundingClientRect().toJSON())"
    )
    assert all(box["left"] >= 0 and box["right"] <= width and box["height"] > 11 for box in boxes)

    # What is painted: the areas of random's picture are its data and its padding.
    picture = page.locator(".columns-2 figure > svg").first.screenshot()
    pixels = np.asarray(need("PIL.Image").open(io.BytesIO(picture)).convert("RGB"), int)
    roles = ["ground", "grid", "data", "padding"]
    palette = np.array([list(bytes.fromhex(COLOURS[role][scheme == "dark"][1:])) for role in roles])
    exact = (pixels[:, :, None] == palette).all(axis=3).sum(axis=(0, 1))
    ground, _, data, padding = exact
    assert ground > 0
    assert padding / (data + padding) == pytest.approx(comparison.rows[0].padding, abs=0.08)
    page.close()


def test_a_notebook_shows_the_table(browser, report):
    page = browser.new_page()
    page.set_content(report[0]._repr_html_())
    assert page.locator("script, img, style").count() == 0
    assert page.locator("tbody th").all_inner_texts()[-2:] == [MARKUP, LONG_NAME]
    page.close()
