"""The device and settings that the runs of one command train with, and what happens when the device fails."""

import gc
import re
from collections.abc import Callable
from dataclasses import replace

from twostage._runtime.checkpoints import Checkpoints
from twostage._runtime.machine import cores
from twostage._runtime.messages import log
from twostage.backbones.backbone import Backbone
from twostage.backbones.faults import BFLOAT16, FLOAT16, FLOAT32, Fault, Kind, Settings, fault_of
from twostage.backbones.gpu_advice import why_keras_has_no_gpu
from twostage.backbones.runtime import gpu, is_quick_in_bfloat16, load_keras, start_keras
from twostage.errors import TwostageError
from twostage.finetuning.depths import depths_of
from twostage.heads.recipes import Recipe

_FIRST_WITH_BFLOAT16 = 8
_HIGHEST_RATE_IN_FLOAT16 = 1e-3
_LEAST_BATCH = 8
"""Batch normalisation trains badly on fewer images, so a smaller batch is only used if asked for."""
_ON_THE_CPU = "To train on the CPU, set CUDA_VISIBLE_DEVICES=-1"


def check_device() -> None:
    """Say so if there is a card that cannot be used. Stop if the backend would place its work there regardless."""
    if not (advice := why_keras_has_no_gpu()):
        return
    if start_keras().card:
        raise TwostageError(f"{advice}\n{_ON_THE_CPU}.")
    log.warning(f"{advice}\nTraining goes on with the CPU, which is much slower.")


def default_batch() -> int:
    return 128 if gpu() else 32


def _is_jax() -> bool:
    return bool(load_keras().backend.backend() == "jax")


def first_settings(recipe: Recipe, backbone: Backbone) -> Settings:
    """Return the fastest settings that suit the recipe on this machine."""
    if not (card := gpu()):
        in_bfloat16 = is_quick_in_bfloat16() and depths_of(backbone).gains_from_bfloat16 and not _is_jax()
        # On a CPU, TensorFlow is slower with XLA.
        return Settings(recipe.batch_size, BFLOAT16 if in_bfloat16 else FLOAT32, xla=_is_jax())
    if card.capability >= _FIRST_WITH_BFLOAT16:
        return Settings(recipe.batch_size, BFLOAT16, xla=True)
    # Under Adam at 0.1, ResNet-50's activations reach 1e9, and float16 ends at 65,504.
    is_gentle = recipe.cosine and recipe.lr <= _HIGHEST_RATE_IN_FLOAT16
    return Settings(recipe.batch_size, FLOAT16 if is_gentle else FLOAT32, xla=True)


def describe_device(settings: Settings) -> str:
    """Return where and how training runs, to follow "on"."""
    card, backend, precision = gpu(), load_keras().backend.backend(), settings.policy.replace("_", " ")
    if not card:
        return f"{cores()} CPU cores in {precision}, under {backend}"
    return f"{card.name} in {precision}, under {backend}{'' if settings.xla else ' without XLA'}"


def _work(checkpoints: Checkpoints, settings: Settings) -> Checkpoints:
    """Return the checkpoints of runs with these settings. On a CPU they never change."""
    return replace(checkpoints, key=f"{checkpoints.key}-{settings.batch}-{settings.policy}") if gpu() else checkpoints


def _resumed(settings: Settings, checkpoints: Checkpoints) -> Settings:
    """Return the settings of the work that is saved, if any. It keeps them, even on another card."""
    found = (re.match(rf"(\d+)-({FLOAT32}|{FLOAT16}|{BFLOAT16})-", name) for name in checkpoints.names())
    saved = [replace(settings, batch=int(match[1]), policy=match[2]) for match in found if match]
    # Work in float16 that lies beside work in float32 is what overflowed.
    return min(saved, key=lambda earlier: earlier.policy == FLOAT16, default=settings)


def _refusal(fault: Fault, settings: Settings, has_work: bool) -> TwostageError:
    card = gpu()
    failure = f"the {card.name if card else 'CPU'} {fault} at a batch of {settings.batch}."
    anew = ", with another -o" if has_work else ""
    kept = " Finished epochs are kept, and the same command resumes." if has_work else ""
    if fault.kind is not Kind.MEMORY:
        old = " Choose a newer card, such as a T4." if card and card.is_old else ""
        return TwostageError(f"{failure}{kept}{old} {_ON_THE_CPU}{anew}.")
    smaller = f"--batch-size {settings.batch // 2}" if settings.batch > 1 else "another machine"
    return TwostageError(f"{failure}{kept} Stop other programs that use its memory, or try {smaller}{anew}.")


def with_fallbacks[Result](
    train: Callable[[Settings, Checkpoints], Result],
    first: Settings,
    checkpoints: Checkpoints,
    *,
    may_lower_batch: bool,
) -> tuple[Result, Settings]:
    """Call `train` until it succeeds, and return its result and its settings.

    It trains every run, so runs that are compared share their settings. The batch is lowered only until the first
    epoch is saved: later, that would mean starting again.
    """
    settings, card = _resumed(first, checkpoints), gpu()
    while True:
        work = _work(checkpoints, settings)
        log.info(f"Training on {describe_device(settings)}, in batches of {settings.batch}.")
        try:
            return train(settings, work), settings
        except Exception as error:
            fault = fault_of(error)
            if not fault or not (card or fault.kind is Kind.MEMORY):
                raise
            has_work = bool(work.names())
            least = _LEAST_BATCH if may_lower_batch and not has_work else settings.batch
            lesser = settings.after(fault, least_batch=least, needs_xla=_is_jax())
            if not card or not lesser:
                raise _refusal(fault, settings, has_work) from error
            log.warning(f"The {card.name} {fault}. Trying again {lesser.change_from(settings)}.")
        settings = lesser
        gc.collect()  # The failed network holds the card's memory until it is collected.
