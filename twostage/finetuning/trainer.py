"""A backbone under a softmax layer, compiled for training, whose state can be saved and restored."""

import math
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np

from twostage._runtime.arrays import Array, Floats
from twostage.backbones.backbone import Backbone
from twostage.backbones.compiled import Compiled
from twostage.backbones.faults import FLOAT16, Settings
from twostage.backbones.layers import keras
from twostage.backbones.networks import build_network, named_variables
from twostage.backbones.runtime import gpu
from twostage.finetuning.augmentation import Augment
from twostage.finetuning.depths import depths_of, stages_above
from twostage.finetuning.features import Extractor
from twostage.finetuning.optimiser import ScaledAdam, filter_sizes
from twostage.finetuning.quicker_layers import use_quicker_layers
from twostage.finetuning.recipes import BackboneRecipe
from twostage.formats.model import Layer, head_scores
from twostage.heads.losses import Loss
from twostage.heads.scaling import Scaler

_WARM_UP = 0.1
_USUAL_WIDTH = 1280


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


def _network(backbone: Backbone, settings: Settings, size: int) -> Any:
    sized = replace(backbone, preprocessing=replace(backbone.preprocessing, size=size))
    network = build_network(sized, settings.policy, "float32")
    if not settings.xla and not gpu():
        use_quicker_layers(network)
    return network


def frozen_extractor(backbone: Backbone, settings: Settings) -> Extractor:
    """Return the untrained backbone, run as training will run it."""
    network = _network(backbone, settings, backbone.preprocessing.size)
    return Extractor(Compiled(network, settings.batch, xla=settings.xla), settings.batch)


def _rate_factors(network: Any, backbone: Backbone, recipe: BackboneRecipe) -> dict[int, Floats]:
    """Freeze the layers that do not train. Return the others' shares of the learning rate, by their variables' ids."""
    factors = {}
    for layer in (layer for layer in network.layers if layer.weights and recipe.late_stages_only):
        above = stages_above(layer.name, depths_of(backbone))
        layer.trainable = above is not None
        for variable in layer.trainable_variables if recipe.stage_factor else ():
            size = filter_sizes(layer, variable.numpy()) if variable.name == "kernel" else 1
            factors[id(variable)] = np.asarray(recipe.stage_factor ** (above or 0) * size, np.float32)
    return factors


class _AfterStep(keras.callbacks.Callback):
    async_safe = True

    def __init__(self, call: Callable[[], None]) -> None:
        super().__init__()
        self._call = call

    def on_train_batch_end(self, batch: int, logs: dict[str, Any]) -> None:
        self._call()
        if not math.isfinite(logs["loss"]):
            self.model.stop_training = True


class Trainer:
    """One network being fine-tuned, on images of one size. Its softmax layer takes features that `scaler` scaled."""

    def __init__(
        self,
        backbone: Backbone,
        loss: Loss,
        recipe: BackboneRecipe,
        steps: int,
        seed: int,
        settings: Settings,
        scaler: Scaler,
        size: int,
    ) -> None:
        self.backbone, self.scaler, self.size = _network(backbone, settings, size), scaler, size
        factors = _rate_factors(self.backbone, backbone, recipe)
        inputs = [keras.Input(backbone.input_shape, dtype="uint8"), keras.Input((5,)), keras.Input((4, 3))]
        start = keras.initializers.GlorotUniform(seed)
        self._head = keras.layers.Dense(len(loss.weights), kernel_initializer=start, dtype="float32")
        features = (self.backbone(Augment(size, dtype="float32")(*inputs)) - scaler.centre) / scaler.scale
        dropout = keras.layers.Dropout(recipe.dropout, seed=seed)
        self.network = keras.Model(inputs, self._head(dropout(features)))
        trained = self.network.trainable_variables
        # Keras's own weight decay is decoupled, and the study's is a penalty.
        for variable in trained if recipe.l2 else ():
            variable.regularizer = keras.regularizers.L2(recipe.l2) if variable.name == "kernel" else None
        if recipe.standardise:
            # Each step moves every weight of the softmax layer, so wide features need a lower rate.
            factors[id(self._head.kernel)] = np.asarray(min(1, _USUAL_WIDTH / backbone.width), np.float32)
        peak, decay = recipe.optimiser(steps, backbone.width)
        rate: Any = peak
        if recipe.cosine:
            warm = int(steps * _WARM_UP) + 1
            rate = keras.optimizers.schedules.CosineDecay(
                peak / warm, max(steps - warm, 1) + 1, 0.0, "rate", peak, warm
            )
        self.optimizer = ScaledAdam(
            rate, [factors.get(id(one), np.ones((), np.float32)) for one in trained], decay or None
        )
        self.optimizer.exclude_from_weight_decay(var_names=["bias", "gamma", "beta"])
        scaled = keras.optimizers.LossScaleOptimizer(self.optimizer) if settings.policy == FLOAT16 else self.optimizer
        metrics = [keras.metrics.SparseCategoricalAccuracy("accuracy")]
        self.network.compile(scaled, keras_loss(loss), metrics=metrics, jit_compile=settings.xla, auto_scale_loss=False)
        scaled.build(trained)
        # Frozen weights are no part of the state. DINOv2's even depend on the size of the images.
        self._weights = [
            one for layer in (*self.backbone.layers, self._head) if layer.trainable for one in layer.weights
        ]
        self._variables = [*self._weights, *dropout.variables, *scaled.variables]
        self._settings = settings

    @cached_property
    def features(self) -> Extractor:
        """The backbone as it is now."""
        pixels = keras.Input(self.network.input_shape[0][1:], dtype="float32")
        resized = pixels if self.size == pixels.shape[1] else keras.layers.Resizing(self.size, self.size)(pixels)
        network, batch = keras.Model(pixels, self.backbone(resized)), self._settings.batch
        return Extractor(Compiled(network, batch, xla=self._settings.xla), batch)

    def train(self, batches: Iterator[Any], steps: int, after_step: Callable[[], None]) -> dict[str, float]:
        """Train on the batches, and return their mean loss and accuracy. A loss that is not finite ends it early."""
        if keras.backend.backend() == "jax":  # Outside `fit`, JAX would copy every weight at each step.
            callbacks = [_AfterStep(after_step)]
            fitted = self.network.fit(batches, steps_per_epoch=steps, shuffle=False, verbose=0, callbacks=callbacks)
            return {name: values[0] for name, values in fitted.history.items()}
        # Under TensorFlow, `fit` goes through tf.data, which hangs on one core and idles after long epochs.
        logs = []
        for batch in batches:
            self.network.reset_metrics()
            logs.append(self.network.train_on_batch(*batch, return_dict=True))
            after_step()
            if not math.isfinite(logs[-1]["loss"]):
                break
        return {name: float(np.mean([log[name] for log in logs])) for name in logs[0]}

    def scores(self, features: Floats) -> Floats:
        """Return the softmax layer's scores."""
        return np.asarray(head_scores((self.head,), (features - self.scaler.centre) / self.scaler.scale))

    def has_overflowed(self) -> bool:
        """Return whether a weight is not finite, or float16 has been skipping its steps. The loss can hide both."""
        scale = getattr(self.network.optimizer, "dynamic_scale", None)
        is_skipping = scale is not None and scale.numpy() < 1
        return bool(is_skipping) or not all(np.isfinite(variable.numpy()).all() for variable in self._weights)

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
        """Return the weights that train and, while training goes on, the dropout seed and the optimiser's moments."""
        return [variable.numpy() for variable in (self._weights if finished else self._variables)]

    def restore(self, state: list[Array]) -> None:
        for variable, values in zip(self._variables, state, strict=False):
            variable.assign(values)
