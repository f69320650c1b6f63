"""report.html in headless Chromium."""

import copy
import os
import re
import shutil
import subprocess
import sys
import zlib
from dataclasses import replace

import pytest

from twostage.report import write_report
from twostage.report.svg import SERIES, Axis, Plot

PHONE = {"width": 360, "height": 740}
UNFOLD = "document.querySelectorAll('details').forEach(details => details.open = true)"

CUT_OFF = """[...document.querySelectorAll('svg text')].filter(text => {
    const inner = text.getBoundingClientRect(), outer = text.ownerSVGElement.getBoundingClientRect();
    return text.textContent && (inner.left < outer.left - 1 || inner.right > outer.right + 1);
}).map(text => text.textContent)"""
PRINTED_WIDTH = 688
"""Of an A4 page between its margins, in pixels."""


@pytest.fixture(scope="module")
def dejavu_browser(browser, tmp_path_factory):
    """A browser whose only font is DejaVu Sans, as on a bare Linux machine. It is a sixth wider than Arial."""
    has_fontconfig = sys.platform == "linux" and shutil.which("fc-list")
    listed = subprocess.check_output(["fc-list", "-f", "%{file}\\n"], text=True) if has_fontconfig else ""
    if not (fonts := re.findall(r"(?m)^.*/DejaVuSans(?:-Bold)?\.ttf$", listed)):
        pytest.skip("DejaVu Sans is not installed")
    folder = tmp_path_factory.mktemp("fonts")
    for font in fonts:
        shutil.copy(font, folder)
    (folder / "fonts.conf").write_text(f"<fontconfig><dir>{folder}</dir><cachedir>{folder}</cachedir></fontconfig>")
    return browser.browser_type.launch(
        executable_path=shutil.which("chromium") or shutil.which("chromium-browser"),
        chromium_sandbox=os.geteuid() != 0,
        args=["--disable-gpu", "--disable-quic"],
        env=os.environ | {"FONTCONFIG_FILE": str(folder / "fonts.conf")},
    )


@pytest.fixture
def visit(request, tmp_path):
    """Open a report. Any console message, script error or request for another file fails the test."""
    browser = request.getfixturevalue(getattr(request, "param", "browser"))
    page, faults, address = browser.new_page(), [], (tmp_path / "report.html").as_uri()
    page.on("console", lambda message: faults.append(message.text))
    page.on("pageerror", lambda error: faults.append(error))
    page.on("request", lambda sent: sent.url.startswith((address, "data:")) or faults.append(sent.url))

    def go(results):
        write_report(results, tmp_path)
        page.goto(address)
        return page

    yield go
    page.close()
    assert not faults


@pytest.mark.parametrize("visit", ["browser", "dejavu_browser"], indirect=True)
@pytest.mark.parametrize("kind", ["pictured", "advised", "eight", "awkward", "finetuned"])
def test_it_is_readable_on_a_phone(visit, kind, request):
    page = visit(request.getfixturevalue(kind))
    page.set_viewport_size(PHONE)
    page.evaluate(UNFOLD)
    assert page.evaluate("document.documentElement.scrollWidth") <= PHONE["width"]
    assert page.locator("#verdict").bounding_box()["y"] < 200
    assert page.evaluate("[...document.images].every(image => image.naturalWidth)")
    assert not page.evaluate(CUT_OFF)


def test_no_label_is_cut_off_in_a_wide_font(dejavu_browser):
    plots = []
    for name in ("female", "70 to 85 (1,234)", "W" * 60, "0" * 60, "Меланома кожи, Щ", "@#%&=" * 9, "Ünïcödé—Æ"):
        plots.append(Plot(name * 4, Axis.over([0, 400_000], name * 4), Axis.rows([name])))
        plots[-1].key(name * 4, SERIES[0], line=True)
    page = dejavu_browser.new_page()
    page.set_content("".join(plot.svg() for plot in plots))
    female = page.locator("text").get_by_text("female", exact=True)
    assert female.evaluate("text => text.getComputedTextLength()") > 36, "Arial sets it in 33 pixels"
    assert not page.evaluate(CUT_OFF)
    assert page.get_by_text("70 to 85 (1,234)", exact=True).count() == 1


@pytest.fixture
def twenty(two):
    """The two-class results with as many entries as a default sweep has."""
    data, scored = copy.deepcopy(two.data), two.load_scored()
    names = [f"copy {number}" for number in range(15)]
    data["techniques"][4:4] = [two["none"] | {"name": name} for name in names]
    scored = scored._replace(predictions=scored.predictions | dict.fromkeys(names, scored.predictions["none"]))
    return replace(two, data=data, load_scored=lambda: scored)


def printed_pages(pdf):
    """Return the drawing commands of each page."""
    objects = dict(re.findall(rb"(?s)(\d+) 0 obj(.*?)endobj", pdf))
    streams = (objects[number].split(b"stream\n", 1)[1] for number in re.findall(rb"/Contents (\d+) 0 R", pdf))
    return [zlib.decompressobj().decompress(stream) for stream in streams]


@pytest.mark.parametrize("table", ["#ranking details table", "#classes details table", "#traits table"])
def test_folded_tables_are_printed_with_their_titles_on_every_page(visit, twenty, table):
    page = visit(twenty)
    colours = {"thead th:first-child button": "#f00", "thead th:last-child button": "#0f0", "tbody td": "#00f"}
    for cells, colour in colours.items():
        page.locator(f"{table} {cells}").evaluate_all("(all, to) => all.forEach(e => e.style.color = to)", colour)
    pages = [one for one in printed_pages(page.pdf(width="210mm", height="100mm")) if b"0 0 1 rg" in one]
    assert len(pages) > 1 and all(b"1 0 0 rg" in one and b"0 1 0 rg" in one for one in pages)
    assert not page.locator(table).is_visible()


@pytest.mark.parametrize("visit", ["dejavu_browser"], indirect=True)
@pytest.mark.parametrize("kind", ["two", "eight"])
def test_printed_tables_fit_the_paper(visit, kind, request):
    page = visit(request.getfixturevalue(kind))
    page.set_viewport_size({"width": PRINTED_WIDTH, "height": 900})
    page.emulate_media(media="print")
    page.evaluate(UNFOLD)
    upright = "tables => tables.filter(t => getComputedStyle(t.closest('main > *')).page != 'wide')"
    assert max(page.locator("table").evaluate_all(f"{upright}.map(t => t.offsetWidth)")) <= PRINTED_WIDTH


@pytest.mark.parametrize("width", [PHONE["width"], 900])
def test_neither_the_pinned_column_nor_the_bar_hides_keyboard_focus(visit, eight, width):
    page = visit(eight)
    page.set_viewport_size(PHONE | {"width": width})
    titles = page.locator("#classes button")
    titles.last.focus()
    for _ in range(titles.count() + 10):
        page.keyboard.press("Shift+Tab")
        assert page.evaluate("""() => {
            const focused = document.activeElement, box = focused.getBoundingClientRect();
            const seen = x => focused.contains(document.elementFromPoint(x, box.top + box.height / 2));
            return !focused.matches('button, a') || (seen(box.left + 1) && seen(box.right - 1));
        }"""), page.evaluate("document.activeElement.textContent")


def test_the_page_is_short_and_has_a_way_back(visit, twenty):
    page = visit(twenty)
    assert page.evaluate("document.documentElement.scrollHeight") < 7000
    page.get_by_role("link", name="Methods").click()
    assert page.locator("#repeat pre").is_visible()
    top = page.get_by_role("link", name="↑ Top")
    assert page.evaluate("scrollY") > 3000 and 0 <= top.bounding_box()["y"] < 50
    top.click()
    assert 0 < page.locator("h1").bounding_box()["y"] < 100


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
