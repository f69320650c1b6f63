import csv
from pathlib import Path

import numpy as np
import pytest
from sklearn.metrics import balanced_accuracy_score

import twostage
from twostage import TwostageError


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
    with pytest.raises(TwostageError, match=r"from mobilenetv2 .* uses imported features"):
        twostage.predict(twostage.train(cache_of(*blobs((30, 20))), epochs=1), embedded)
