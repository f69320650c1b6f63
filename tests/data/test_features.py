import json
import re
from pathlib import Path

import numpy as np
import pyarrow as pa
import pytest
from pyarrow import parquet

import twostage
from twostage.data import table_files
from twostage.data.features import read_features
from twostage.errors import TwostageError

FEATURES = np.array([[0.5, 1.5, 0], [2.5, -1, 0], [4, 0.25, 0]])


@pytest.fixture
def archive(tmp_path):
    def save(**arrays):
        np.savez(tmp_path / "features.npz", **arrays)
        return tmp_path / "features.npz"

    return save


def test_an_archive_gives_features_ids_labels_and_groups(archive):
    path = archive(features=np.asfortranarray(FEATURES), ids=[b"a", b"b", b"c"], labels=[1.0, -1, 0], groups=[7, 7, -1])
    features, dataset, *_ = read_features(path)
    assert features.dtype == np.float32
    assert np.array_equal(features, FEATURES)
    assert dataset.ids.tolist() == ["a", "b", "c"]
    assert (dataset.labels.tolist(), dataset.classes) == ([1, -1, 0], ("0", "1"))
    assert dataset.links.tolist() == ["7", "7", ""]


def test_minus_one_is_a_class_beside_one(archive):
    assert read_features(archive(features=FEATURES, labels=[1, -1, 1]))[1].classes == ("-1", "1")


def test_made_up_ids_belong_to_one_file(archive, notices):
    first, again, other = (
        read_features(archive(features=x, y=[0, 1, 1]))[1].ids for x in (FEATURES, FEATURES, -FEATURES)
    )
    assert re.fullmatch("[0-9a-f]{8}-2", first[2])
    assert first.tolist() == again.tolist()
    assert not set(first) & set(other)
    assert 'ignoring "y"' in notices.text


@pytest.mark.parametrize(
    ("arrays", "message"),
    [
        ({"X": FEATURES}, 'holds "X" but no "features"'),
        ({"features": FEATURES[0]}, "one row per image"),
        ({"features": FEATURES, "labels": [0, 1]}, r'"labels" has shape \(2,\)'),
        ({"features": FEATURES, "ids": np.array(["a", "b", "c"], object)}, "pickles are never loaded"),
        ({"features": FEATURES, "ids": ["a", "b", "a"]}, 'repeats the ids "a"'),
        ({"features": [[0], [np.nan], [1e300]], "ids": ["a", "b", "c"]}, 'NaN or infinite features for "b", "c"'),
    ],
)
def test_a_wrong_archive_is_refused_by_name(archive, arrays, message):
    with pytest.raises(TwostageError, match=message):
        read_features(archive(**arrays))


@pytest.mark.parametrize(
    "text",
    [
        "id,label,f0,f1,f2\n1,0,.5,1.5,0\n2,1,2.5,-1,0\n3,0,4,.25,0",
        ",image,0,1,2,Target,group\n0,1,.5,1.5,0,0,5\n1,2,2.5,-1,0,1,5\n2,3,4,.25,0,0,6",
        "Features\n\nid;patient_id;age;x;y;z;class\n1;8;50;0,5;1,5;0;0\n2;8;60;2,5;-1;0;1\n3;9;5;4;0,25;0;0",
    ],
)
def test_only_features_become_features(table, monkeypatch, text):
    monkeypatch.setattr(table_files, "_CHUNK_CELLS", 14)
    monkeypatch.setattr(table_files, "_LEAST_ROWS", 2)
    features, dataset, *_ = read_features(table(text))
    assert np.array_equal(features, FEATURES)
    assert dataset.ids.tolist() == ["1", "2", "3"]
    assert dataset.labels.tolist() == [0, 1, 0]


def test_a_table_without_a_header_loses_no_row(table):
    features, dataset, *_ = read_features(table("ann,.5,1.5,0,nv\nbob,2.5,-1,0,mel\ncy,4,.25,0,nv"))
    assert np.array_equal(features, FEATURES)
    assert dataset.ids.tolist() == ["ann", "bob", "cy"]
    assert dataset.labels.tolist() == [1, 0, 1]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("id,f0,f1,melanoma\na,.5,.1,0\nb,.2,.3,1", 'whole numbers in "melanoma"'),
        ("0.5,0.1,0\n0.2,0.3,1", 'whole numbers in "column 3"'),
        ("id,f0,f1\na,.5,.1\nb,,.3", 'b has "" in column "f0"'),
        ("id,f0,f1\na,.5,.1\nb,nan,.3", 'NaN or infinite features for "b"'),
        ('id,f0,f1\na,.5,.1\nb,"1,234",.3', "same decimal mark"),
        ("id,f0\na,.5\n,.3", "row 2 .* has no id"),
        ("id,label\na,b", "no columns of numbers"),
    ],
)
def test_a_doubtful_table_is_refused_by_name(table, text, message):
    with pytest.raises(TwostageError, match=message):
        read_features(table(text))


@pytest.mark.parametrize("separator", ", \t")
def test_six_thousand_columns_are_read(separator):
    values = np.random.default_rng(0).normal(size=(20, 6000))
    np.savetxt("wide.csv", values, delimiter=separator)
    assert np.allclose(read_features("wide.csv").features, values)


@pytest.mark.parametrize("suffix", ["jsonl", "parquet"])
def test_a_column_of_vectors_is_the_features(suffix):
    rows = [{"id": name, "embedding": row} for name, row in zip("abc", FEATURES.tolist(), strict=True)]
    Path("f.jsonl").write_text("\n".join(map(json.dumps, rows)))
    parquet.write_table(pa.Table.from_pylist(rows), "f.parquet")
    assert np.array_equal(read_features(f"f.{suffix}").features, FEATURES)


def test_named_columns_of_a_feature_table_are_no_features(table):
    path = table("Nr,Akte,Befund,f0,f1\n5,71,1,.5,.1\n6,71,0,.2,.3\n7,72,1,.4,.6")
    cache = twostage.import_features(path, id_column="nr", label_column="befund", group_column="akte")
    assert (cache.features.shape, cache.groups.tolist()) == ((3, 2), [0, 0, 1])
    assert (cache.dataset.ids.tolist(), cache.dataset.labels.tolist()) == (["5", "6", "7"], [1, 0, 1])
    assert "Befund" not in cache.dataset.metadata


def test_ids_under_further_keys_of_an_archive_link(archive):
    assert twostage.import_features(archive(features=FEATURES, patient_id=[4, 5, 4])).groups.tolist() == [0, 1, 0]


def test_features_are_matched_by_name(blobs, table):
    features, labels = blobs([90, 50], spread=3)

    def imported(name, rows, order, heading="f"):
        lines = [",".join(map(str, [f"{name}{row}", labels[row], *features[row, order]])) for row in rows]
        header = ",".join(["id", "label", *(f"{heading}{at}" if at else "f0" for at in order)])
        return twostage.import_features(table("\n".join([header, *lines]), f"{name}.csv"))

    order, held = list(range(12)), range(98, 140)
    train, same, turned = imported("a", range(100), order), imported("b", held, order), imported("c", held, order[::-1])
    scores = [
        twostage.balance_all(train, test=test, techniques="none", folds=2, output=test.path.stem)["none"]["test"]
        for test in (same, turned)
    ]
    assert scores[0] == scores[1]
    assert len(twostage.audit(train, test=turned)["overlap"]["images"]) == 2
    model = twostage.train(train, folds=2)
    assert np.array_equal(*(twostage.predict(model, test).probabilities for test in (same, turned)))
    with pytest.raises(TwostageError, match='lacks the feature "f1"'):
        twostage.predict(model, imported("d", held, order, "g"))
