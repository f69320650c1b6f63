"""The pages of `evaluate` and `explain` in headless Chromium."""

import shutil
from pathlib import Path

import pytest

import twostage

AWKWARD = {"<script>": 60, "=cmd()": 30, "a|b": 20, "long" * 20: 15}
CUT_OFF = """[...document.querySelectorAll('svg text, svg path')].filter(part => {
    const inner = part.getBoundingClientRect(), outer = part.ownerSVGElement.getBoundingClientRect();
    return inner.width && Math.max(outer.left - inner.left, inner.right - outer.right, inner.bottom - outer.bottom) > 2;
}).map(part => part.outerHTML)"""


@pytest.fixture
def visit(browser):
    """Open a page on a phone. Any console message, script error or request beyond its folder fails the test."""
    page, faults = browser.new_page(viewport={"width": 360, "height": 740}), []
    page.on("console", lambda message: faults.append(message.text))
    page.on("pageerror", lambda error: faults.append(error))

    def go(path):
        allowed = path.resolve().parent.as_uri(), "data:"
        page.on("request", lambda request: request.url.startswith(allowed) or faults.append(request.url))
        page.goto(path.resolve().as_uri())
        assert page.evaluate("document.documentElement.scrollWidth") <= 360
        return page

    yield go
    page.close()
    assert not faults


@pytest.mark.parametrize(("counts", "figures"), [({"benign": 160, "malignant": 40}, 3), (AWKWARD, 12)], ids=["2", "4"])
def test_the_validation_is_readable_and_users_text_stays_text(counts, figures, cache_of, visit):
    model = twostage.train(cache_of(counts), epochs=2, lr=0.05, jobs=1)
    results = twostage.evaluate(model, cache_of(counts | {"<b>other</b>": 5}, seed=1), by="sex")
    page = visit(results.folder / "report.html")
    assert all(name in page.locator("#verdict").inner_text() for name in (*counts, "<b>other</b> 5"))
    assert page.locator("script").count() == 1 and not page.evaluate(CUT_OFF)
    assert page.locator("svg").count() == len(list(results.folder.glob("figures/*.svg"))) == figures
    assert page.evaluate("[...document.links].slice(1).every(link => document.querySelector(link.hash))")
    assert ",=cmd()" not in Path(results, "table.csv").read_text()


def test_the_evidence_is_shown_whatever_a_file_is_called(lesions, embedded, visit):
    Path("odd").mkdir()
    for name, path in zip(("a #1 100%.jpg", "é&'x.jpg"), lesions[0].iterdir(), strict=False):
        shutil.copy(path, Path("odd", name))
    page = visit(twostage.explain(twostage.train(embedded, epochs=1), "odd").page)
    assert page.evaluate("[...document.images].map(image => image.naturalWidth)") == [452, 452]
    assert page.locator("figcaption small").all_inner_texts() == ["a #1 100%", "é&'x"]
