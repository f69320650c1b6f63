"""report.html in headless Chromium."""

import pytest

from twostage.report import write_report

PHONE = {"width": 360, "height": 740}
UNFOLD = "document.querySelectorAll('details').forEach(details => details.open = true)"


@pytest.fixture
def visit(browser, tmp_path):
    """Open a report. Any console message, script error or request for another file fails the test."""
    page, faults, address = browser.new_page(), [], (tmp_path / "report.html").as_uri()
    page.on("console", lambda message: faults.append(message.text))
    page.on("pageerror", lambda error: faults.append(error))
    page.on("request", lambda request: request.url.startswith((address, "data:")) or faults.append(request.url))

    def go(results):
        write_report(results, tmp_path)
        page.goto(address)
        return page

    yield go
    page.close()
    assert not faults


@pytest.mark.parametrize("kind", ["pictured", "eight", "awkward", "finetuned"])
def test_it_is_readable_on_a_phone(visit, kind, request):
    page = visit(request.getfixturevalue(kind))
    page.set_viewport_size(PHONE)
    page.evaluate(UNFOLD)
    assert page.evaluate("document.documentElement.scrollWidth") <= PHONE["width"]
    assert page.locator("#verdict").bounding_box()["y"] < 200
    assert page.evaluate("[...document.images].every(image => image.naturalWidth)")
    cut_off = page.evaluate("""[...document.querySelectorAll('svg text')].filter(text => {
        const inner = text.getBoundingClientRect(), outer = text.ownerSVGElement.getBoundingClientRect();
        return text.textContent && (inner.left < outer.left - 2 || inner.right > outer.right + 2);
    }).map(text => text.textContent)""")
    assert not cut_off


@pytest.mark.parametrize("kind", ["two", "eight"])
def test_tables_sort(visit, kind, request):
    results = request.getfixturevalue(kind)
    table = visit(results).locator("#classes table").first
    accuracy = {e["name"]: e["validation"]["accuracy"] for e in results.techniques if e["validation"]}
    for descending in (True, False):
        table.get_by_role("button", name="Accuracy").click()
        shown = [accuracy[name] for name in table.locator("tbody a").all_inner_texts()]
        assert shown == sorted(accuracy.values(), reverse=descending)
    table.get_by_role("button", name="Technique").click()
    assert table.locator("tbody a").all_inner_texts() == sorted(accuracy)


def test_what_has_no_score_sorts_last_and_a_name_opens_its_section(visit, two):
    page = visit(two)
    table = page.locator("#ranking table").first
    for _ in range(2):
        table.get_by_role("button", name="AUC").click()
        assert table.locator("tbody a").last.inner_text() == "augment"
    table.get_by_role("link", name="augment").click()
    assert "--views 8" in page.locator("details.entry[open]").last.inner_text()


def test_users_text_is_shown_and_never_run(visit, awkward):
    page = visit(awkward)
    shown = page.locator("main").inner_text()
    for text in (*awkward.data["classes"], "=</td>_[x]", "a&b_%", "<b>broke</b> & 100%"):
        assert text in shown
    assert page.locator("script").count() == 1
    policy = page.locator("meta[http-equiv]").get_attribute("content")
    assert policy.startswith("default-src 'none'") and "unsafe" not in policy
