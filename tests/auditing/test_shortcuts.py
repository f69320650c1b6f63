import json
from pathlib import Path

import numpy as np
import pytest
from PIL import Image, ImageOps
from sklearn import metrics

import twostage
from twostage._runtime.arrays import strings
from twostage.auditing.cue_strength import measured_cues, strong_cues
from twostage.auditing.source_columns import is_source
from twostage.data.images import read_image
from twostage.data.records import Dataset, Fingerprints, Links
from twostage.data.signatures import SIGNATURE
from twostage.evaluation.cohorts import Cohort
from twostage.evaluation.splits import SplitProtocol, plan


def confounded(counts, rate=0.9, seed=0):
    """Return labels, and whether each row is from the source that holds `rate` of the last class."""
    labels = np.repeat(np.arange(len(counts)), counts)
    return labels, np.random.default_rng(seed).random(len(labels)) < np.where(labels == labels.max(), rate, 1 - rate)


def planned(labels, signatures=None, groups=None, **columns):
    rows, blank = np.arange(len(labels)), np.full(len(labels), "", object)
    metadata = {name: strings(map(str, values)) for name, values in columns.items()}
    names = {"ids": blank, "paths": blank, "patients": blank, "lesions": blank, "links": blank}
    dataset = Dataset(labels=labels, classes=tuple("abcdefgh"[: labels.max() + 1]), metadata=metadata, **names)
    fingerprints = Fingerprints.of(dataset, blank, np.zeros((len(rows), 0, 32, 32), np.uint8), signatures)
    links = Links(rows, rows if groups is None else groups, rows)
    return plan(Cohort(dataset, fingerprints, links, rows), SplitProtocol())


def skin(random, size=(64, 48), tint=0):
    pixels = random.normal([200, 150 + tint, 130 + tint], 6, 3) + random.normal(0, 6, (size[1], size[0], 3))
    return Image.fromarray(pixels.clip(0, 255).astype(np.uint8))


def vignetted(image):
    mask = Image.radial_gradient("L").resize(image.size).point(lambda distance: 255 * (distance > 215))
    return Image.composite(Image.new("RGB", image.size), image, mask)


OTHER_SOURCES = {
    "compressed more": (skin, 70, "files", "JPEG quality 70"),
    "larger crops": (lambda r: skin(r, r.integers(100, 127, 2)), 90, "files", "91 to 127 pixels long"),
    "another shape": (lambda r: skin(r, (64, 64)), 90, "files", "64×64 pixels"),
    "black corners": (lambda r: vignetted(skin(r)), 90, "frame", "black corners"),
    "white frame": (lambda r: ImageOps.expand(skin(r, (48, 32)), 8, "white"), 90, "frame", "framed"),
    "bluer light": (lambda r: skin(r, tint=40), 90, "border", "borders typical of b"),
}


@pytest.mark.parametrize(("draw", "quality", "kind", "source"), OTHER_SOURCES.values(), ids=OTHER_SOURCES)
def test_a_source_is_found_from_its_files(draw, quality, kind, source):
    (labels, is_other), random = confounded((120, 60), 0.94), np.random.default_rng(0)
    signatures = np.zeros(len(labels), SIGNATURE)
    for row, other in enumerate(is_other):
        (draw if other else skin)(random).save("one.jpg", quality=quality if other else 90)
        signatures[row] = read_image("one.jpg", 224).signature
    found = strong_cues(planned(labels, signatures), 1)[0]
    assert found.cue.kind == kind
    assert found.auc == pytest.approx(metrics.roc_auc_score(labels, is_other), abs=0.04)
    assert ((strings(found.cue.sources)[found.cue.codes[:, 0]] == source) == is_other).mean() > 0.97
    assert not strong_cues(planned(random.permutation(labels), signatures), 1)


@pytest.mark.parametrize("suffix", ["png", "gif", "tif"])
def test_other_formats_have_no_jpeg_tables(suffix):
    Image.new("L", (3, 2), 90).save(f"one.{suffix}")
    record = read_image(f"one.{suffix}", 224).signature["acquisition"]
    assert record[["width", "height", "jpeg_tables", "jpeg_quality"]].tolist() == (3, 2, 0, 0)
    assert (record["border_colours"] == 90).all() and not record["border_contrasts"].any()


@pytest.mark.parametrize(
    ("name", "values", "expected"),
    [
        *((name, ("1", "2"), True) for name in ("source", "HospitalID", "data_set", "camera model", "study_site")),
        ("attribution", ("", "ViDIR Group"), True),
        ("site", ("Hospital Clínic", "Mayo Clinic"), True),
        ("herkunft", ("Wien", "Graz"), True),
        *((name, ("p", "q"), False) for name in ("age_approx", "Sex", "site", "anatom_site_general", "localization")),
        *((name, ("p", "q"), False) for name in ("dx_type", "diagnosis_source", "fitzpatrick", "fold")),
        ("source", ("histopathology", "expert consensus"), False),
        ("collection", ("train", "test"), False),
        ("collection", ("A", "B"), False),
        ("clinic_site", ("upper back", "face"), False),
        ("where", ("trunk", "lower extremity"), False),
        ("itch", ("True", "False"), False),
        ("streaks", ("absent", "irregular"), False),
        ("years", ("40", "70"), False),
    ],
)
def test_which_columns_are_sources(name, values, expected):
    labels, is_other = confounded((150, 50))
    assert is_source(name, strings(values)[is_other * 1], labels, np.arange(200), ("a", "b")) is expected


def test_a_column_that_settles_the_class_is_a_source_only_by_its_name():
    labels = np.repeat([0, 1], [150, 50])
    column = strings("pqrs")[2 * labels + np.arange(200) % 2]
    found = [is_source(name, column, labels, np.arange(200), ("a", "b")) for name in ("code", "hospital")]
    assert found == [False, True]


def test_one_class_of_many_from_its_own_source_is_found_in_a_large_set():
    labels, is_other = confounded((30_000, 900, 500, 300, 100), 0.95, seed=1)
    (found,) = strong_cues(planned(labels, source=is_other), None)
    assert found.label == 4 and found.auc == pytest.approx(0.95, abs=0.03)


def test_a_weak_link_is_measured_and_not_reported():
    labels, is_other = confounded((3000, 1000), 0.6)
    (found,) = measured_cues(planned(labels, source=is_other), 1)
    assert found.auc == pytest.approx(0.6, abs=0.03) and not found.is_strong


@pytest.mark.parametrize(("counts", "size"), [((6, 6), 1), ((40, 5), 1), ((20, 8), 10), ((40, 10, 5, 3), 1)], ids=str)
def test_chance_is_seldom_reported_in_small_sets(counts, size):
    random, alarms = np.random.default_rng(0), 0
    groups = np.repeat(np.arange(sum(counts)), size)
    labels = np.repeat(np.arange(len(counts)), counts)[groups]
    for _ in range(100):
        signatures = np.frombuffer(random.bytes(sum(counts) * SIGNATURE.itemsize), SIGNATURE)[groups]
        columns = {f"source {n}": random.integers(n, size=sum(counts))[groups] for n in (2, 3, 8)}
        alarms += bool(strong_cues(planned(labels, signatures, groups, **columns), 1 if len(counts) == 2 else None))
    assert alarms <= 1


@pytest.fixture
def two_sources(cache_of):
    """The features show the source, and nothing of the class. A third, small source holds one class."""
    labels, is_other = confounded((400, 120))
    features = np.random.default_rng(1).normal(size=(520, 8)) + 3 * is_other[:, None]
    source = np.where(is_other, "north", "<b>south")
    source[:10] = "east"
    return cache_of(features, labels, columns={"source": source, "sex": np.where(is_other, "m", "f")}), source


def test_a_sweep_states_a_shortcut_beside_the_scores_within_each_source(two_sources):
    cache, source = two_sources
    results = twostage.balance_all(cache, techniques="threshold", epochs=2, split="50/50")
    (found,), rows = twostage.read_results(results).data["shortcuts"], results.predictions["threshold"]["validation"]
    assert (found["column"], found["label"]) == ("source", "b") and results["threshold"]["validation"]["auc"] > 0.8
    north = rows[source[rows.rows] == "north"]
    assert found["sources"]["north"]["auc"] == pytest.approx(metrics.roc_auc_score(north.labels, north.scores[:, 1]))
    assert found["sources"]["east"]["balanced_accuracy"] is None
    assert found["statement"] in repr(results) and 'within "north"' in found["statement"]
    assert "differ by source" in (results.folder / "methods.md").read_text()
    page = (results.folder / "report.html").read_text()
    assert 'id="shortcuts"' in page and "&lt;b&gt;south" in page and "<b>south" not in page
    assert (twostage.redraw(results, output="again").folder / "report.html").read_text() == page


def test_an_audit_finds_what_a_sweep_of_its_technique_finds(two_sources):
    found = twostage.audit(two_sources[0])["shortcuts"]
    swept = twostage.balance_all(two_sources[0], techniques="class-weight")
    assert found and json.loads(json.dumps(found)) == swept.data["shortcuts"]


def test_results_without_shortcuts_say_nothing_of_them_and_older_ones_are_redrawn(blobs, cache_of):
    features, labels = blobs((90, 40))
    cache = cache_of(features, labels, columns={"source": np.arange(130) % 2})
    results = twostage.balance_all(cache, techniques="none", epochs=1)
    assert results.data.pop("shortcuts") == [] and "source" not in results.verdict
    (results.folder / "results.json").write_text(json.dumps({"format_version": 1, **results.data}))
    twostage.redraw(results.folder, output="again")
    assert Path("again/report.html").read_bytes() == (results.folder / "report.html").read_bytes()


def test_isic_2016_has_no_shortcut_with_its_own_or_with_shuffled_labels(real):
    truth = np.loadtxt(real / "isic2016/ISBI2016_ISIC_Part3_Training_GroundTruth.csv", str, delimiter=",")
    signatures = np.array([read_image(str(real / f"isic2016/train/{id}.jpg"), 224).signature for id in truth[:, 0]])
    labels, random = (truth[:, 1] == "malignant") * 1, np.random.default_rng(0)
    assert not any(
        strong_cues(planned(own, signatures), 1) for own in (labels, *random.permuted([labels] * 50, axis=1))
    )
