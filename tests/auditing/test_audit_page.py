"""audit.html in headless Chromium."""

import base64
import io
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import twostage
from twostage.formats.cache import write_cache

PHONE = {"width": 360, "height": 740}
ODD = "<b>&" + "long" * 20


@pytest.fixture
def audited(browser, tmp_path):
    """Audit a cache and open its page. Any console message or request for another file fails the test."""
    page, faults, address = browser.new_page(), [], (tmp_path / "review/audit.html").as_uri()
    page.on("console", lambda message: faults.append(message.text))
    page.on("request", lambda request: request.url.startswith((address, "data:")) or faults.append(request.url))

    def run(cache, **options):
        found = twostage.audit(cache, output="review", **options)
        page.goto(address)
        return found, page

    yield run
    page.close()
    assert not faults


@pytest.fixture
def caches(draw):
    """A contradiction, a pair of copies, a pair of look-alikes, and a picture that the test set has too."""
    for n in range(12):
        draw(f"set/{('mel', ODD)[n % 2]}/p{n}.png", n)
    draw(f"set/{ODD}/wrong.png", 0, 80)
    draw("set/mel/again.png", 2, 80)
    draw("held/mel/t0.png", 50)
    draw("held/mel/t1.png", 4, 80)
    cache = twostage.embed("set")
    ids, lookalikes = cache.dataset.ids.tolist(), cache.links.pictures.copy()
    lookalikes[ids.index("p8")] = lookalikes[ids.index("p6")]
    write_cache(replace(cache, links=cache.links._replace(lookalikes=lookalikes, groups=lookalikes)))
    return cache, twostage.embed("held")


def cards(page, section):
    return [card.locator("small").all_inner_texts() for card in page.locator(f"#{section} li").all()]


def small(file):
    return np.asarray(Image.open(file).resize((12, 12)), float)


def test_each_finding_is_shown_with_its_own_pictures(audited, caches):
    found, page = audited(caches[0], test=caches[1])
    assert page.locator(".verdict p").all_inner_texts() == found["summary"]
    assert found["summary"][:2] == [
        f"1 picture is both {ODD} and mel.",
        "1 image shares its picture with the test set.",
    ]
    assert {name: cards(page, name) for name in ("contradictions", "test", "copies", "lookalikes", "doubted")} == {
        "contradictions": [["wrong", "p0"]],
        "test": [["t1", "p4"]],
        "copies": [["again", "p2"]],
        "lookalikes": [["p6", "p8"]],
        "doubted": [[doubt["image"]] for doubt in found["doubted"]],
    }
    assert page.locator("img").count() == 8 + len(found["doubted"])
    for name, uri in page.evaluate("[...document.images].map(image => [image.alt, image.src])"):
        shown = small(io.BytesIO(base64.b64decode(uri.partition(",")[2])))
        assert np.abs(shown - small(next(Path().rglob(f"{name}.png")))).mean() < 5
    assert page.locator("pre").inner_text() == "twostage embed cache/set.h5 --labels review/corrections.csv"

    page.set_viewport_size(PHONE)
    page.emulate_media(color_scheme="dark")
    assert page.evaluate("document.documentElement.scrollWidth") <= PHONE["width"]
    assert page.evaluate("[...document.images].every(image => image.naturalWidth)")
    left, right = (image.bounding_box() for image in page.locator("#test img").all())
    assert left["y"] == right["y"] and left["x"] + left["width"] <= right["x"]
    assert page.evaluate("getComputedStyle(document.body).backgroundColor") != "rgba(0, 0, 0, 0)"


def test_files_that_are_gone_or_changed_are_named_and_not_shown(audited, caches, draw):
    Path("set/mel/p0.png").unlink()
    draw(f"set/{ODD}/wrong.png", 99)
    _, page = audited(caches[0])
    assert cards(page, "contradictions") == [["wrong", "p0"]] and not page.locator("#contradictions img").count()
    assert "by name only: 2." in page.locator("#summary").inner_text()


def test_a_huge_set_gives_a_small_page_that_says_what_it_leaves_out(audited, blobs):
    features = blobs((500, 500))[0][[0] * 50 + [*range(1, 1000)] * 2]
    labels = ["a"] * 49 + ["b"] + ["a"] * 999 + ["b"] * 999
    found, page = audited(twostage.import_features(features, labels=labels))
    assert found["summary"][0] == "1,000 pictures are both a and b."
    assert "The first 78 are shown, and 922 are not." in page.locator("#contradictions").inner_text()
    first = page.locator("#contradictions li").first
    assert first.locator("b").all_inner_texts() == list("abaaaa") and "and 44 more" in first.inner_text()
    assert "Imported features have no images" in page.locator("#summary").inner_text()
    assert Path(found["review"]["page"]).stat().st_size < 60_000
