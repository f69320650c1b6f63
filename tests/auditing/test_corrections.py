"""corrections.csv, given back to `embed`."""

import csv
import shlex
import shutil
from pathlib import Path

import numpy as np
import pytest
from click.testing import CliRunner

import twostage
from twostage import TwostageError
from twostage.cli import main
from twostage.formats.cache import read_cache

TABLE = Path("review/corrections.csv")


def read(path=TABLE):
    with Path(path).open(encoding="utf-8-sig", newline="") as file:
        return list(csv.DictReader(file))


def write(rows, path=TABLE, **dialect):
    with Path(path).open("w", encoding="utf-8", newline="") as file:
        writer = csv.DictWriter(file, list(rows[0]), **dialect)
        writer.writeheader()
        writer.writerows(rows)


def content(path="c.h5"):
    cache = read_cache(Path(path))
    dataset = cache.dataset
    columns = {name: getattr(dataset, name).tolist() for name in ("ids", "labels", "patients", "lesions", "links")}
    metadata = [(name, values.tolist()) for name, values in dataset.metadata.items()]
    return columns, dataset.classes, metadata, cache.groups.tolist(), cache.features.tobytes()


def labels():
    dataset = read_cache(Path("c.h5")).dataset
    return {name: [*dataset.classes, None][label] for name, label in zip(dataset.ids, dataset.labels, strict=True)}


def give_back(found):
    """Run the command that the audit printed."""
    done = CliRunner().invoke(main, shlex.split(found["review"]["command"])[1:])
    assert done.exit_code == 0, done.output


def class_folders(draw):
    """Names repeat between folders, look like numbers, and are the table's own headings."""
    names = ["1.jpg", "01.jpg", "1.png", "1e5.jpg", "=2.jpg", "a, b;c.jpg", "image.jpg", "label.jpg", "sub/1.jpg"]
    paths = [
        f"set/{part}/{label}/{name}" for part in ("train", "test") for label in ("@mel", "nævus") for name in names
    ]
    for seed, path in enumerate(path for path in paths if "sub" not in path or "mel" in path):
        draw(path, seed)
    draw("set/set/train/nævus/1.jpg", 99)
    return twostage.embed("set", output="c.h5")


def awkward_table(draw):
    """Text begins as formulas do, and metadata is headed as labels and ids are."""
    rows = []
    for n in range(12):
        draw(f"set/{'+' * (n % 2)}{n:03}.jpg", n % 11)
        rows.append(
            {
                "photo": f"{'+' * (n % 2)}{n:03}",
                "kind": ("=1+1", "'-x", "-1", "")[n % 4],
                "label": n % 3,
                "diagnosis": 'a "b",\nc',
                "name": f"@{n}",
                "patient_id": f"-p{n // 2}" * (n > 1),
                "lesion_id": f"+l{n}",
                "ward": f"=w{n // 4}",
                "=split": ("train", "test")[n > 7],
                "age": -n,
                "empty": "",
            }
        )
    write(rows, "labels.csv")
    options = {"id_column": "photo", "label_column": "kind", "group_column": "ward"}
    return twostage.embed("set", labels="labels.csv", output="c.h5", **options)


def one_hot(draw):
    """The classes are not in sorted order."""
    for n in range(9):
        draw(f"set/{n}.jpg", n)
    rows = [{"image": n} | {name: int(n % 3 == k) for k, name in enumerate(("NV", "MEL", "AK"))} for n in range(9)]
    write(rows, "labels.csv")
    return twostage.embed("set", labels="labels.csv", output="c.h5")


def several_kinds_of_id(draw):
    """Cases and families link images, pairs are listed, and the user has said that `ref` links nothing."""
    for n in range(24):
        draw(f"set/s{n}.jpg", n)
    ids = [{"case_id": 7001 + n // 2, "family": f"F{(n + 1) // 4}" * (n < 20), "ref": f"B{n % 6}"} for n in range(24)]
    write([{"image": f"s{n}", "label": "ab"[n % 5 == 0]} | ids[n] for n in range(24)], "labels.csv")
    write([{"image_name_1": "s20", "image_name_2": "s23"}], "pairs.csv")
    return twostage.embed("set", labels="labels.csv", metadata="pairs.csv", group_column="no:ref", output="c.h5")


def test_corrections_among_the_images_are_not_read_as_metadata(draw):
    cache = several_kinds_of_id(draw)
    before = content()
    twostage.audit(cache, output="set/review")
    several_kinds_of_id(draw)
    assert content() == before


@pytest.mark.parametrize("make", [class_folders, awkward_table, one_hot, several_kinds_of_id])
def test_unedited_it_changes_nothing(make, draw, monkeypatch):
    cache = make(draw)
    before, found = content(), twostage.audit(cache, output="review")
    monkeypatch.setattr("twostage.embedding.images.Engine", None)
    cells = [cell for row in read() for cell in (*row, *row.values())]
    assert not [cell for cell in cells if cell.startswith(tuple("=+-@")) and not cell[1:].isdigit()]
    twostage.embed("set", labels=TABLE, output="c.h5")
    assert content() == before
    shutil.rmtree("set")
    give_back(found)
    assert content() == before


def test_imported_features_come_back_too(blobs):
    features, classes = blobs((6, 6))
    ids = ["1", "01", "1.0", "-1", "=a", "+a", "a", "A", "x/a", "y/=a", "1e5", "é"]
    cache = twostage.import_features(features, labels=classes, ids=ids, groups=np.arange(12) // 2, output="c.h5")
    before = content()
    give_back(twostage.audit(cache, output="review"))
    assert content() == before
    twostage.import_features(features, ids=ids, labels=TABLE, output="c.h5")
    assert content() == before


@pytest.fixture
def planted(blobs):
    """i0 and i1 are one picture under two labels. i2 and i3 are one picture, both under the wrong label."""
    features, classes = blobs((40, 40), spread=6)
    a = np.flatnonzero(classes == 0)
    features[:4], classes[:4] = features[a[[-1, -1, -2, -2]]] + 0.01, [0, 1, 1, 1]
    order = np.arange(80)[::-1]
    names, ids = np.array(["a", "b"])[classes], np.char.add("i", np.arange(80).astype(str))
    return twostage.import_features(features[order], labels=names[order], ids=ids[order], output="c.h5")


def test_flagged_rows_come_first_with_what_was_found(planted):
    found, rows = twostage.audit(planted, output="review"), read()
    assert [list(row.values()) for row in rows[:4]] == [
        ["i1", "b", "", "contradiction: a copy of i0 (labelled a / b)"],
        ["i0", "a", "", "contradiction: a copy of i1 (labelled a / b)"],
        ["i3", "b", "a", "doubtful label, a copy of i2"],
        ["i2", "b", "a", "doubtful label, a copy of i3"],
    ]
    assert len(rows) == 80 and not any(row["audit_found"] for row in rows[4:])
    assert len(found["doubted"]) == 1


def test_edits_take_effect_as_a_spreadsheet_saves_them(planted, capsys):
    before, found, rows = labels(), twostage.audit(planted, output="review"), read()
    for row in rows:
        row["label"] = {"i1": "A ", "i2": "", "i3": "c"}.get(row["image"], row["label"])
    write(rows[::-1], delimiter=";")
    twostage.embed("c.h5", labels=found["review"]["corrections"])
    assert labels() == before | {"i1": "a", "i2": None, "i3": "c"}
    assert 'did not have: "c"' in capsys.readouterr().err
    assert twostage.audit("c.h5")["contradictions"] == []


def test_a_table_cut_down_to_its_flagged_rows_is_refused(planted):
    twostage.audit(planted, output="review")
    before = content()
    write(read()[:4])
    with pytest.raises(TwostageError, match="would lose its labels"):
        twostage.embed(planted, labels=TABLE)
    assert content() == before


def test_what_was_found_never_becomes_the_label():
    twostage.audit(twostage.import_features(np.eye(3)[[0, 0, 1, 2]], output="c.h5"), output="review")
    with pytest.raises(TwostageError, match='"label" of the corrections is empty'):
        twostage.embed("c.h5", labels=TABLE)


def test_a_cache_is_relabelled_elsewhere_but_never_over_another(planted, blobs):
    twostage.audit(planted, output="review")
    assert content(twostage.embed(planted, labels=TABLE, output="new.h5").path) == content()
    other = twostage.import_features(blobs((9, 9), seed=5)[0], output="other.h5")
    for options, cause in (
        ({"labels": TABLE, "output": other}, "none of these"),
        ({"labels": TABLE, "views": 8}, "keeps its --backbone"),
        ({}, "add --labels"),
    ):
        with pytest.raises(TwostageError, match=cause):
            twostage.embed(planted, **options)


def test_a_rerun_leaves_an_edited_table_where_it_is(planted):
    twostage.audit(planted, output="review")
    assert twostage.audit(planted, output="review")["review"]["corrections"] == str(TABLE)
    fresh = TABLE.read_bytes()
    TABLE.write_bytes(edited := fresh.replace(b"i1,b", b"i1,a"))
    for _ in range(2):
        assert twostage.audit(planted, output="review")["review"]["command"].endswith("corrections-2.csv")
        assert (TABLE.read_bytes(), Path("review/corrections-2.csv").read_bytes()) == (edited, fresh)
    twostage.audit(planted, output="review", overwrite=True)
    assert TABLE.read_bytes() == fresh


@pytest.mark.parametrize("name", ["corrections.csv", "audit.html"])
def test_other_peoples_files_are_refused(name, planted):
    Path("review").mkdir()
    (own := Path("review", name)).write_text("Mine.")
    with pytest.raises(TwostageError, match=f"its {name} would be replaced"):
        twostage.audit(planted, output="review")
    assert list(Path("review").iterdir()) == [own] and own.read_text() == "Mine."
