"""A backbone under a softmax layer, compiled for training, whose state can be saved and restored."""

from collections.abc import Callable
from typing import Any

import numpy as np

from twostage._runtime.arrays import Array, Floats, Images, Ints
from twostage.backbones.backbone import Backbone
from twostage.backbones.compiled import Compiled
from twostage.backbones.faults import FLOAT16, Settings, finite
from twostage.backbones.layers import keras
from twostage.backbones.networks import build_network, named_variables
from twostage.backbones.runtime import gpu
from twostage.data.views import VIEWS, views
from twostage.finetuning.augmentation import Augment
from twostage.finetuning.normalisation import fuse_normalisation
from twostage.finetuning.pixels import PixelFile
from twostage.formats.model import Layer
from twostage.heads.losses import Loss
from twostage.heads.recipes import Recipe

_WARM_UP = 0.1


def keras_loss(loss: Loss) -> Callable[[Any, Any], Any]:
    """Return `Loss` as a function of labels and float32 logits."""
    ops, weights, shifts = keras.ops, loss.weights.astype(np.float32), loss.shifts.astype(np.float32)

    def each_row(labels: Any, logits: Any) -> Any:
        truth = ops.one_hot(ops.cast(ops.reshape(labels, (-1,)), "int32"), len(weights))
        log_p = ops.sum(truth * ops.log_softmax(logits + shifts), axis=-1)
        # The floor keeps the derivative finite at p = 1 for a γ below one.
        focus = ops.power(ops.maximum(-ops.expm1(log_p), 1e-12), loss.gamma) if loss.gamma else 1.0
        return -ops.sum(truth * weights, axis=-1) * focus * log_p

    return each_row


class Trainer:
    """One network being fine-tuned."""

    def __init__(
        self, backbone: Backbone, loss: Loss, recipe: Recipe, steps: int, seed: int, settings: Settings
    ) -> None:
        self.backbone, xla = build_network(backbone, settings.policy, "float32"), settings.xla
        if not xla and not gpu():
            fuse_normalisation(self.backbone)
        inputs = [keras.Input(backbone.input_shape, dtype="uint8"), keras.Input((5,)), keras.Input((4, 3))]
        start = keras.initializers.GlorotUniform(seed)
        self._head = keras.layers.Dense(len(loss.weights), kernel_initializer=start, dtype="float32")
        features = self.backbone(Augment(dtype="float32")(*inputs))
        self.network = keras.Model(inputs, self._head(keras.layers.Dropout(recipe.dropout, seed=seed)(features)))
        # Keras's own weight decay is decoupled, and the study's is a penalty.
        for variable in self.network.trainable_variables if recipe.l2 else ():
            variable.regularizer = keras.regularizers.L2(recipe.l2) if variable.name == "kernel" else None
        peak, decay = recipe.optimiser(steps, backbone.width)
        rate: Any = peak
        if recipe.cosine:
            warm = int(steps * _WARM_UP) + 1
            rate = keras.optimizers.schedules.CosineDecay(
                peak / warm, max(steps - warm, 1) + 1, 0.0, "rate", peak, warm
            )
        self.optimizer = keras.optimizers.Adam(rate, weight_decay=decay or None)
        self.optimizer.exclude_from_weight_decay(var_names=["bias", "gamma", "beta"])
        scaled = keras.optimizers.LossScaleOptimizer(self.optimizer) if settings.policy == FLOAT16 else self.optimizer
        metrics = [keras.metrics.SparseCategoricalAccuracy("accuracy")]
        self.network.compile(scaled, keras_loss(loss), metrics=metrics, jit_compile=xla, auto_scale_loss=False)
        scaled.build(self.network.trainable_variables)
        self._variables = [*self.network.weights, *self.network.layers[-2].variables, *scaled.variables]
        self._batch = recipe.batch_size
        self._embed = Compiled(self.backbone, self._batch, xla=xla)

    def features(self, pixels: PixelFile, rows: Ints, count: int = 1, which: Ints | None = None) -> Floats:
        """Return (rows, count, width) features of the first `count` views, or of view `which` of each row."""
        found, size = [], max(1, 4 * self._batch // count)
        for start in range(0, len(rows), size):
            images: Images = pixels.read(rows[start : start + size])
            if which is not None:
                images = [VIEWS[view].of(image) for image, view in zip(images, which[start:], strict=False)]
            elif count > 1:
                images = [view for image in images for view in views(image, count)]
            found.append(finite(self._embed(images)))
        return np.concatenate(found).reshape(len(rows), count, -1)

    def has_overflowed(self) -> bool:
        """Return whether a weight is not finite, or float16 has been skipping its steps. The loss can hide both."""
        scale = getattr(self.network.optimizer, "dynamic_scale", None)
        is_skipping = scale is not None and scale.numpy() < 1
        return bool(is_skipping) or not all(np.isfinite(variable.numpy()).all() for variable in self.network.weights)

    @property
    def head(self) -> Layer:
        return Layer(*self._head.get_weights())

    @head.setter
    def head(self, layer: Layer) -> None:
        self._head.set_weights(list(layer))

    def tuned(self) -> dict[str, Floats]:
        """Return the backbone's weights by name."""
        return {name: np.asarray(variable.numpy()) for name, variable in named_variables(self.backbone).items()}

    def state(self, *, finished: bool) -> list[Array]:
        """Return the weights and, while training goes on, the dropout seed and the optimiser's moments."""
        return [variable.numpy() for variable in (self.network.weights if finished else self._variables)]

    def restore(self, state: list[Array]) -> None:
        for variable, values in zip(self._variables, state, strict=False):
            variable.assign(values)
