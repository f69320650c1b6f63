import csv
from pathlib import Path

import numpy as np
import pytest
from sklearn.metrics import average_precision_score, balanced_accuracy_score, roc_auc_score

import twostage
from twostage import TwostageError
from twostage.evaluation.reliability import BINS


def rows_of(path):
    with Path(path).open() as file:
        return list(csv.reader(file))


def test_the_isic_layout_has_every_published_column_and_our_decisions(blobs, cache_of):
    names = np.array(["NV", "MEL", "BCC"])
    (x, y), (new_x, new_y) = blobs((150, 40, 20)), blobs((60, 20, 10), seed=2)
    model = twostage.train(cache_of(x, names[y]), epochs=5)
    predicted = twostage.predict(model, cache_of(new_x, names[new_y], "new"), output="isic.csv", format="isic")
    header, *rows = rows_of("isic.csv")
    assert ",".join(header) == "image,MEL,NV,BCC,AK,BKL,DF,VASC,SCC,UNK"
    called = np.array(header[1:])[np.array(rows)[:, 1:].astype(float).argmax(axis=1)]
    assert balanced_accuracy_score(names[new_y], called) == pytest.approx(predicted.metrics["balanced_accuracy"])


def test_training_images_are_kept_out_of_the_score(blobs, cache_of):
    features, labels = blobs((100, 50))
    model = twostage.train(cache_of(features[:100], labels[:100]), epochs=2)
    predicted = twostage.predict(model, cache_of(features[70:], labels[70:], "mixed"))
    assert (
        predicted.seen,
        np.sum(predicted.metrics["confusion"]),
        np.sum(predicted.metrics_with_seen["confusion"]),
    ) == (30, 50, 80)


def test_users_text_stays_text_and_other_files_are_not_overwritten(blobs, cache_of):
    features, labels = blobs((30, 20))
    cache = cache_of(features, np.array(["=cmd()", 'a,"b"'])[labels])
    model = twostage.train(cache, epochs=1)
    for _ in range(2):
        twostage.predict(model, cache, output="out.csv")
    assert rows_of("out.csv")[0] == ["image", "predicted", "'=cmd()", 'a,"b"']
    Path("truth.csv").write_text("image,MEL,NV\nx,0.0,1.0\n")
    with pytest.raises(TwostageError, match="--overwrite"):
        twostage.predict(model, cache, output="truth.csv")


def test_a_cache_of_another_embedder_is_refused_by_name(blobs, cache_of, embedded):
    with pytest.raises(TwostageError, match=r"from mobilenetv2-lesion .* uses imported features"):
        twostage.predict(twostage.train(cache_of(*blobs((30, 20))), epochs=1), embedded)


@pytest.mark.parametrize(("technique", "counts"), [("logit-adjust", (300, 40)), ("bagging:members=3", (300, 60, 30))])
def test_ranking_and_calibration_describe_the_written_table(technique, counts, blobs, cache_of):
    features, labels = blobs(counts, seed=5)
    model = twostage.train(cache_of(*blobs(counts)), technique=technique, sensitivity={"b": 0.9}, epochs=3)
    metrics = twostage.predict(model, cache_of(features, labels, "new"), output="out.csv").metrics
    table = np.array(rows_of("out.csv")[1:])[:, 2:].astype(float)
    scored = [1] if len(counts) == 2 else range(len(counts))
    for name, reference in (("auc", roc_auc_score), ("average_precision", average_precision_score)):
        assert metrics[name] == pytest.approx(np.mean([reference(labels == c, table[:, c]) for c in scored]), abs=1e-4)
    confidence, right = table.max(axis=1), table.argmax(axis=1) == labels
    gaps = np.bincount(np.minimum(confidence * BINS, BINS - 1).astype(int), confidence - right)
    assert metrics["ece"] == pytest.approx(np.abs(gaps).sum() / len(labels), abs=1e-4)
    card = twostage.info(model)["metrics"]
    assert card["ece"] == card["calibrated_ece"] < 0.08
