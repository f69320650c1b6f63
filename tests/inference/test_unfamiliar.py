from pathlib import Path

import numpy as np
import pytest
from PIL import Image, ImageDraw

import twostage
from twostage.data.synthetic import draw_lesions


def draw_other_things(folder):
    folder.mkdir()
    for colour in ("white", "black", "grey", "tan", "salmon", "blue"):
        Image.new("RGB", (300, 200), colour).save(folder / f"{colour}.png")
    Image.fromarray(np.random.default_rng(0).integers(0, 256, (224, 224, 3), np.uint8)).save(folder / "noise.png")
    page, drawing = Image.new("RGB", (400, 300), "white"), Image.new("RGB", (300, 300), "white")
    ImageDraw.Draw(page).multiline_text((10, 10), "File Edit View Window Help, and a line of text\n" * 18, "black")
    ImageDraw.Draw(drawing).polygon([(50, 280), (50, 120), (150, 20), (250, 120), (250, 280)], None, "blue", 4)
    page.save(folder / "screenshot.png")
    drawing.save(folder / "drawing.png")
    return folder


def test_what_is_no_lesion_is_flagged_and_new_lesions_are_not(embedded):
    model = twostage.train(embedded, epochs=1)
    header, *rows = twostage.predict(model, draw_other_things(Path("other"))).csv().splitlines()
    assert header == f"image,predicted,{','.join(model.classes)}"
    assert [row.split(",")[1] for row in rows] == ["unfamiliar"] * 9
    new = twostage.predict(model, draw_lesions(Path("new"), 7, {"even": 15, "ragged": 6, "veiled": 4})[0])
    assert not new.unfamiliar.any() and new.shift_warning == ""


@pytest.mark.parametrize(("lesions", "photographs"), [(40, 1), (40, 10), (600, 1), (300, 4)])
def test_at_most_one_in_a_hundred_new_rows_is_flagged(lesions, photographs, blobs, cache_of):
    features, labels = blobs((lesions * 3 // 4, lesions // 4), width=64)
    groups = np.repeat(np.arange(lesions), photographs)
    features = features[groups] + np.random.default_rng(1).normal(0, 0.02, (len(groups), 64))
    model = twostage.train(cache_of(features, labels[groups], groups=groups), epochs=1)
    new = blobs((1500, 500), width=64, seed=4)[0][:, None]
    assert model.unfamiliar(new).mean() <= 0.01
    assert model.unfamiliar(new - 3).all() and model.unfamiliar(new * 5).all()


def test_another_source_is_warned_of_and_another_mix_of_classes_is_not(blobs, cache_of, capsys):
    model = twostage.train(cache_of(*blobs((400, 40), width=64, spread=2)), epochs=1)
    features, labels = blobs((20, 200), width=64, spread=2, seed=4)
    assert twostage.predict(model, cache_of(features, labels, "referred")).shift_warning == ""
    moved = twostage.predict(model, cache_of(features + np.resize([0.5, -0.5], 64), labels, "moved"))
    assert moved.unfamiliar.mean() < 0.5 and "As a whole" in moved.shift_warning
    assert moved.shift_warning in capsys.readouterr().err


def test_flagged_rows_are_scored_and_differ_from_a_class_called_unfamiliar(blobs, cache_of):
    names = np.array(["known", "Unfamiliar"])
    (x, y), (new_x, new_y) = blobs((100, 50), spread=3), blobs((30, 20), spread=3, seed=3)
    new_x[0] *= -1
    predicted = twostage.predict(twostage.train(cache_of(x, names[y])), cache_of(new_x, names[new_y], "new"))
    assert predicted.predicted[0] == "unfamiliar?" and set(predicted.predicted[1:]) == set(names)
    assert np.sum(predicted.metrics["confusion"]) == 50


def test_no_prototype_is_a_training_row(blobs, cache_of):
    features, labels = blobs((200, 100), width=64)
    features[:3] *= np.random.default_rng(0).choice([-1, 1], (3, 64))
    prototypes = twostage.train(cache_of(features, labels), epochs=1).familiarity.prototypes
    rows = np.sign(features) * np.sqrt(np.abs(features))
    assert (rows / np.linalg.norm(rows, axis=1, keepdims=True) @ prototypes.T).max() < 0.999


def test_a_model_of_very_few_rows_says_that_it_flags_nothing(blobs, cache_of, capsys):
    features, labels = blobs((4, 3))
    model = twostage.train(cache_of(features, labels), folds=2, epochs=1)
    assert not twostage.predict(model, cache_of(-features, labels, "new")).unfamiliar.any()
    assert "cannot flag" in capsys.readouterr().err and not twostage.info(model)["flags_unfamiliar"]
