import numpy as np
import pytest

from twostage.data.views import views
from twostage.finetuning.recipes import has_stalled
from twostage.finetuning.runs import RUNS, for_classes
from twostage.heads.dense_kernels import loss_and_gradient
from twostage.heads.losses import Loss

BY_NAME = {run.name: run for run in RUNS}
ISIC_2019 = {"AK": 867, "BCC": 3323, "BKL": 2624, "DF": 239, "MEL": 4522, "NV": 12875, "SCC": 628, "VASC": 253}


def keras_values(loss, labels, logits):
    import tensorflow as tf

    from twostage.finetuning.trainer import keras_loss

    logits = tf.constant(logits, "float32")
    with tf.GradientTape() as tape:
        tape.watch(logits)
        values = keras_loss(loss)(labels, logits)
    return values.numpy(), tape.gradient(values, logits).numpy()


def test_the_studys_views_and_weights_follow_class_names():
    classes, counts = [name.lower() for name in ISIC_2019], np.array([*ISIC_2019.values()])
    copies = for_classes(BY_NAME["augmented"], classes).view_counts(counts)
    assert (counts * copies).tolist() == [1734, 3323, 2624, 1195, 4522, 12875, 1884, 1265]
    assert for_classes(BY_NAME["focal"], classes).loss(counts).weights.tolist() == [1, 0.4, 0.5, 1, 0.3, 0.1, 1, 1]
    assert for_classes(BY_NAME["augmented-focal"], classes).loss(counts).weights.tolist() == [
        0.7,
        0.4,
        0.5,
        1,
        0.3,
        0.1,
        0.7,
        1,
    ]


def test_other_classes_get_views_and_weights_from_their_counts():
    classes, counts = ["a", "b", "c"], np.array([900, 100, 25])
    assert for_classes(BY_NAME["augmented"], classes).view_counts(counts).tolist() == [1, 3, 5]
    assert for_classes(BY_NAME["focal"], classes).loss(counts).weights.tolist() == [0.167, 0.5, 1]


def test_focal_loss_with_no_focus_and_unit_weights_is_cross_entropy():
    from scipy.special import log_softmax

    logits, labels = np.random.default_rng(0).normal(size=(20, 4)) * 3, np.arange(20) % 4
    values, _ = keras_values(Loss(np.ones(4), np.zeros(4), 0.0), labels, logits)
    np.testing.assert_allclose(values, -log_softmax(logits, axis=1)[np.arange(20), labels], atol=1e-5)


@pytest.mark.parametrize("scale", [2, 1e4], ids=["ordinary", "extreme"])
@pytest.mark.parametrize("gamma", [0.0, 0.5, 2.0])
def test_the_heads_focal_loss_is_the_keras_one_and_both_stay_finite(gamma, scale):
    random = np.random.default_rng(0)
    logits, labels = random.normal(size=(30, 3)) * scale, np.arange(30) % 3
    loss = Loss(np.array([0.2, 1.0, 0.7]), random.normal(size=3), gamma)
    values, gradients = keras_values(loss, labels, logits)
    ours = np.empty_like(logits)
    own = [loss_and_gradient(logits[row], labels[row], loss, ours[row]) for row in range(30)]
    assert np.isfinite(values).all() and np.isfinite(gradients).all()
    np.testing.assert_allclose(own, values, rtol=1e-4, atol=1e-5)
    np.testing.assert_allclose(ours, gradients, atol=1e-4)


def test_views_on_the_device_are_the_views_of_embed():
    from twostage.finetuning.augmentation import Augment, draw

    image = np.random.default_rng(0).integers(256, size=(224, 224, 3), dtype=np.uint8)
    np.testing.assert_allclose(
        Augment(224)(np.stack([image] * 8), *draw(np.arange(8), 224, None)), views(image, 8), atol=1e-3
    )


def test_random_crops_stay_inside_the_image():
    from twostage.finetuning.augmentation import Augment, draw

    varied = np.asarray(
        Augment(224)(np.full((16, 224, 224, 3), 150, np.uint8), *draw(np.zeros(16, int), 224, np.random.default_rng(0)))
    )
    assert np.ptp(varied, axis=(1, 2)).max() < 0.05 and np.ptp(varied[:, 0, 0, 0]) > 10


def test_the_studys_rate_falls_once_the_loss_stalls():
    assert not has_stalled([3, 2, 2.5, 2.1, 1.9]) and has_stalled([3, 2, 2.5, 2.1, 2.2, 0.1])
