"""`embed`, `predict`, `explain` and `finetune` on a card that fails. The faults are injected."""

import shlex
from dataclasses import replace
from itertools import count
from types import SimpleNamespace

import numpy as np
import pytest
from click.testing import CliRunner

import twostage
from twostage.backbones.backbone import Preprocessing
from twostage.backbones.engines import Engine
from twostage.backbones.presets import DEFAULT_BACKBONE, PRESETS
from twostage.cli import main
from twostage.formats.model import read_model


def no_memory():
    import tensorflow as tf

    return tf.errors.ResourceExhaustedError(None, None, "OOM when allocating tensor with shape[32,112,112,96]")


def no_compiler():
    import tensorflow as tf

    return tf.errors.InternalError(None, None, "libdevice not found at ./libdevice.10.bc")


@pytest.fixture(scope="module")
def files(lesions):
    return sorted(lesions[0].iterdir())[:40]


@pytest.fixture(scope="module")
def in_float32(lesions, files, tmp_path_factory):
    output = tmp_path_factory.mktemp("cpu") / "cpu.h5"
    return twostage.embed(files, labels=lesions[1], precision="float32", engine="litert", output=output)


@pytest.fixture
def failing(plug_in, in_float32, monkeypatch):
    """A function that plugs in a T4. Its argument says what the card raises, or adds to the features, for a batch."""
    from twostage.backbones import compiled, networks

    right = Engine(replace(PRESETS[DEFAULT_BACKBONE], precision="float32").embedder(1), "litert", 1, 1).start()[0]

    def plug(outcome):
        def run(network, xla, pixels):
            result = outcome(SimpleNamespace(batch=len(pixels), policy=network.policy, xla=xla))
            if isinstance(result, Exception):
                raise result
            return right(pixels) + (result or 0)

        monkeypatch.setattr(compiled, "_compile", lambda network, xla: lambda pixels: run(network, xla, pixels))
        plug_in("Tesla T4")

    built = lambda backbone, policy: SimpleNamespace(input_shape=(None, *backbone.input_shape), policy=policy)  # noqa: E731
    monkeypatch.setattr(networks, "build_network", built)
    return plug


@pytest.mark.parametrize(
    ("outcome", "said"),
    [
        (lambda on: on.batch > 8 and no_memory(), "shape[32,112,112,96]). Going on with a batch of 8."),
        (lambda on: no_memory(), "shape[32,112,112,96]). Going on with the CPU."),
        (lambda on: on.xla and no_compiler(), "libdevice.10.bc). Going on without XLA."),
        (lambda on: no_compiler(), "libdevice.10.bc). Going on with the CPU."),
        (lambda on: on.policy == "mixed_float16" and np.inf, "NaN). Going on in float32."),
        (lambda on: np.nan, "NaN). Going on with the CPU."),
    ],
)
def test_embed_goes_on_and_says_why(outcome, said, failing, files, in_float32, capsys):
    failing(outcome)
    cache = twostage.embed(files[:10])
    assert [line for line in capsys.readouterr().err.splitlines() if "Going on" in line][-1].endswith(said)
    assert cache.embedder.precision == "float32"
    np.testing.assert_array_equal(cache.features, in_float32.features[:10])


def test_a_card_that_fails_midway_never_brings_eight_bit_rows(failing, files, in_float32, capsys):
    calls = count()
    failing(lambda on: next(calls) >= 2 and no_compiler())
    np.testing.assert_array_equal(twostage.embed(files).features, in_float32.features)
    assert capsys.readouterr().err.count("Going on with the CPU") == 1


def test_a_rerun_without_the_card_never_mixes_its_checkpoint_with_eight_bit_rows(failing, plug_in, files):
    calls = count()
    failing(lambda on: next(calls) >= 2 and KeyError("not the card's fault"))
    with pytest.raises(KeyError):
        twostage.embed(files, output="stopped.h5")
    plug_in()
    resumed, whole = (twostage.embed(files, output=name) for name in ("stopped.h5", "whole.h5"))
    np.testing.assert_array_equal(resumed.features, whole.features)


def test_predict_and_explain_go_on_too(failing, files, in_float32, capsys):
    model = twostage.train(in_float32, technique="none", epochs=2, folds=2)
    expected = twostage.predict(model, in_float32).probabilities[:2]
    failing(lambda on: no_compiler())
    np.testing.assert_allclose(twostage.predict(model, files[:2]).probabilities, expected, atol=1e-6)
    assert np.isfinite(twostage.explain(model, files[0]).maps).all()
    assert capsys.readouterr().err.count("Going on with the CPU") == 2


def test_explain_never_draws_features_that_are_not_finite(files, in_float32, monkeypatch):
    model = twostage.train(in_float32, technique="none", epochs=2, folds=2)
    monkeypatch.setattr(Engine, "start", lambda engine: (lambda pixels: np.full((len(pixels), 3), np.nan), 1))
    with pytest.raises(twostage.TwostageError, match=f"NaN features for .*{files[0].name}"):
        twostage.explain(model, files[0])


def test_a_fine_tuned_backbone_never_runs_in_float16(failing):
    policies = []
    failing(lambda on: policies.append(on.policy))
    embedder = replace(PRESETS["mobilenetv2"].embedder(1), precision="float32", tuned={"kernel": np.ones(1)})
    Engine(embedder, "auto", 1, 1).start()
    assert policies == ["float32"]


def test_a_timm_backbone_leaves_a_card_that_pytorch_cannot_run(files, monkeypatch, capsys):
    timm, torch = pytest.importorskip("timm"), pytest.importorskip("torch")
    timm.models.save_for_hf(timm.create_model("test_resnet"), "lab", safe_serialization=True)
    expected, move = twostage.embed(files[:2], backbone="timm:lab", output="cpu.h5"), torch.nn.Module.to
    faults = [torch.OutOfMemoryError("CUDA out of memory."), RuntimeError("CUDA error: no kernel image is available")]

    def moved(model, device, **options):
        if device == "cuda":
            raise faults.pop(0)
        return move(model, device, **options)

    monkeypatch.setattr(torch.nn.Module, "to", moved)
    monkeypatch.setattr("twostage.backbones.own.timm_models.torch_gpu", lambda: "Tesla P100")
    np.testing.assert_array_equal(twostage.embed(files[:2], backbone="timm:lab").features, expected.features)
    said = capsys.readouterr().err
    assert "with a batch of 16" in said and "no kernel image is available). Going on with the CPU." in said


@pytest.fixture
def finetune(plug_in, lesions, monkeypatch):
    """A function that runs the command on a tiny network. `spoil` is called before each epoch, and may raise."""
    from twostage.backbones import compiled
    from twostage.backbones.layers import keras
    from twostage.finetuning import loop, trainer

    def tiny(backbone, policy, dtype):
        pixels = keras.Input(backbone.input_shape, dtype=dtype)
        x = keras.layers.Conv2D(backbone.width, 8, 8, name="conv_head")(pixels / 255)
        return keras.Model(
            pixels, keras.layers.GlobalAveragePooling2D()(keras.layers.BatchNormalization(name="bn2")(x))
        )

    monkeypatch.setitem(
        PRESETS, "tiny", replace(PRESETS["mobilenetv2"], name="tiny", preprocessing=Preprocessing(size=16))
    )
    monkeypatch.setattr(trainer, "build_network", tiny)
    plain, batches, make, trainers = compiled._compile, loop.RunPlan.batches, loop.Trainer, []
    monkeypatch.setattr(compiled, "_compile", lambda network, xla: plain(network, False))
    monkeypatch.setattr(loop, "Trainer", lambda *given: trainers.append(make(*given)) or trainers[-1])
    plug_in("Tesla T4")

    def run(options="", spoil=lambda on: None, status=0):
        epochs = []

        def spoiled(run_plan, epoch):
            on = SimpleNamespace(**vars(run_plan.settings), run=run_plan.name, epoch=epoch, trainer=trainers[-1])
            if error := spoil(on):
                raise error
            epochs.append((on.run, epoch, len(next(batches(run_plan, epoch))[1]), on.policy))
            return batches(run_plan, epoch)

        monkeypatch.setattr(loop.RunPlan, "batches", spoiled)
        words = [str(lesions[0]), "--labels", str(lesions[1]), "--backbone", "tiny", "-o", "run"]
        done = CliRunner().invoke(
            main, ["finetune", *words, "--epochs", "2", *shlex.split(options)], catch_exceptions=False
        )
        assert done.exit_code == status, done.output
        return done.output, epochs

    return run


def test_finetune_lowers_its_batch_and_every_record_says_so(finetune):
    said, epochs = finetune("--run original,focal", lambda on: on.batch > 15 and no_memory())
    (batch,) = {epoch[2] for epoch in epochs}
    results = twostage.read_results("run")
    assert 8 <= batch <= 15 and f"Trying again with a batch of {batch}." in said and f"in batches of {batch}." in said
    records = [
        results.data["protocol"],
        results["original"],
        results["focal"],
        read_model(results.folder / "focal.model").card,
    ]
    assert {record["recipe"]["batch_size"] for record in records} == {batch}
    assert f"at batch size {batch}," in (results.folder / "methods.md").read_text()


def test_a_late_fault_keeps_the_work_and_another_card_resumes_it_as_it_began(finetune, plug_in):
    said, (first,) = finetune("", lambda on: (on.batch > 30 or on.epoch) and no_memory(), status=2)
    assert "Error: the Tesla T4 ran out of memory (OOM" in said and "the same command resumes" in said
    plug_in("A100", (8, 0))
    assert finetune()[1] == [("balanced", 1, first[2], "mixed_float16")]
    assert twostage.read_results("run").data["protocol"]["recipe"]["batch_size"] == first[2]


def test_a_batch_that_was_asked_for_is_not_lowered_and_the_fix_works(finetune):
    spoil = lambda on: on.batch > 16 and no_memory()  # noqa: E731
    assert "try --batch-size 16." in finetune("--batch-size 32", spoil, status=2)[0]
    assert {epoch[2] for epoch in finetune("--batch-size 16", spoil)[1]} == {16}


def test_finetune_goes_on_without_xla_or_stops_with_the_cause(finetune):
    said = finetune("", lambda on: no_compiler(), status=2)[0]
    assert "libdevice not found" in said.partition("Error: ")[2] and "CUDA_VISIBLE_DEVICES=-1" in said
    finetune("", lambda on: on.xla and no_compiler())
    assert twostage.read_results("run").data["protocol"]["device"].endswith("without XLA")


def test_finetune_stops_on_an_old_card_and_says_when_it_falls_to_the_cpu(finetune, plug_in):
    plug_in("Tesla V100", (7, 0))
    assert "Tesla V100 has compute capability 7.0" in finetune(status=2)[0]
    plug_in()
    said = finetune()[0]
    assert "There is an NVIDIA GPU, but Keras cannot use it" in said and "Training goes on with the CPU" in said


@pytest.mark.parametrize(
    ("capability", "recipe", "rate", "policy"),
    [
        ((7, 5), "tuned", None, "mixed_float16"),
        ((7, 5), "tuned", 0.1, "float32"),
        ((7, 5), "paper", None, "float32"),
        ((8, 0), "paper", None, "mixed_bfloat16"),
    ],
)
def test_high_rates_never_train_in_float16(capability, recipe, rate, policy, plug_in):
    from twostage.finetuning.device import first_settings
    from twostage.finetuning.recipes import BACKBONE_RECIPES

    plug_in("card", capability)
    assert first_settings(BACKBONE_RECIPES[recipe].changed(lr=rate), PRESETS["resnet50"]).policy == policy


def infinite_variance(on):
    """Leave the loss and the features finite, as an overflow in batch normalisation does."""
    variance = on.trainer.backbone.get_layer("bn2").moving_variance
    variance.assign(np.full(variance.shape, np.inf, np.float32))


def skipped_steps(on):
    on.trainer.network.optimizer.dynamic_scale.assign(2.0**-20)


@pytest.mark.parametrize("overflow", [infinite_variance, skipped_steps])
def test_an_overflow_that_the_loss_hides_starts_again_in_float32(overflow, finetune):
    said, epochs = finetune("", lambda on: on.policy == "mixed_float16" and on.epoch and overflow(on))
    assert "Trying again in float32." in said and [(e[1], e[3]) for e in epochs[2:]] == [(0, "float32"), (1, "float32")]
    assert "Tesla T4 in float32" in twostage.read_results("run").data["protocol"]["device"]
    assert finetune()[1] == []


def test_an_overflow_in_float32_fails_the_run(finetune):
    assert "a weight or its gradient turned NaN in epoch 1" in finetune("--recipe paper", infinite_variance, 2)[0]
