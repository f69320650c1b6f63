import shutil
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import twostage
from twostage.evaluation.advice import advice
from twostage.formats.model import read_model

ON_ONE_CORE = "import os; hasattr(os, 'sched_setaffinity') and os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])"
SMALL = {"backbone": "mobilenetv2", "epochs": 2, "batch_size": 8, "split": "45/55"}


@pytest.fixture(scope="module")
def unbroken(lesions, tmp_path_factory):
    return twostage.finetune(
        lesions[0], labels=lesions[1], run="augmented-focal", output=tmp_path_factory.mktemp("run"), **SMALL
    )


@pytest.fixture
def model(unbroken):
    return read_model(unbroken.folder / "augmented-focal.model")


def test_the_late_stages_change_and_no_validation_lesion_trains(unbroken, model, embedded):
    from twostage.backbones.networks import build_network, named_variables
    from twostage.backbones.presets import PRESETS

    start = named_variables(build_network(PRESETS["mobilenetv2"]))
    kernels = [name for name in start if name.endswith("kernel")]
    changed = [name for name in kernels if not np.array_equal(start[name].numpy(), model.embedder.tuned[name])]
    assert len(kernels) == 52 and changed == kernels[18:]
    validated = embedded.dataset.lesions[unbroken.predictions["augmented-focal"]["validation"].rows]
    assert len(validated) > 20 and set(validated).isdisjoint(model.embedder.seen.lesions)
    entry = unbroken["augmented-focal"]
    assert entry["counts_after"]["veiled"] == entry["counts_before"]["veiled"] * (
        1 + len(entry["added_views"]["veiled"])
    )
    assert entry["added_views"]["veiled"] and "one-against-the-rest" in (unbroken.folder / "report.html").read_text()


def test_a_resumed_run_ends_where_an_unbroken_one_does(lesions, unbroken, monkeypatch, capsys):
    from twostage.finetuning import loop

    trainers, states, batches, make = [], [], loop.RunPlan.batches, loop.Trainer

    def stopped_once(run_plan, epoch):
        if epoch:
            network = trainers[-1].network
            variables = *network.trainable_variables, *network.non_trainable_variables, *network.optimizer.variables
            states.append(([variable.numpy() for variable in variables], next(batches(run_plan, epoch))))
            if len(states) == 1:
                raise KeyboardInterrupt
        return batches(run_plan, epoch)

    monkeypatch.setattr(loop, "Trainer", lambda *given: trainers.append(make(*given)) or trainers[-1])
    monkeypatch.setattr(loop.RunPlan, "batches", stopped_once)
    with pytest.raises(KeyboardInterrupt):
        twostage.finetune(lesions[0], labels=lesions[1], run="augmented-focal", output="run", **SMALL)
    resumed = twostage.finetune(lesions[0], labels=lesions[1], run="augmented-focal", output="run", **SMALL)
    assert "resuming after epoch 1 of 2" in capsys.readouterr().err
    # Every weight, moment and seed, and the next batch, are the same to the bit.
    np.testing.assert_equal(*states)
    np.testing.assert_equal(
        *(read_model(r.folder / "augmented-focal.model").embedder.tuned for r in (resumed, unbroken))
    )
    assert len({(results.folder / "predictions.csv").read_bytes() for results in (resumed, unbroken)}) == 1


def test_the_model_predicts_exports_and_embeds_and_its_images_are_never_scored(lesions, unbroken, model):
    scored = unbroken.predictions["augmented-focal"]["validation"]
    predicted = twostage.predict(model, lesions[0], labels=lesions[1])
    np.testing.assert_allclose(predicted.decision[scored.rows], scored.scores, atol=2e-3)
    assert np.sum(predicted.metrics["confusion"]) == len(scored)
    assert twostage.info(model)["embedder"]["fine_tuned_on"] == 60 - len(scored)
    assert twostage.export(model, "tuned.keras").stat().st_size > 8_000_000

    cache = twostage.embed(lesions[0], labels=lesions[1], backbone=model)
    swept = twostage.balance_all(cache, techniques="none", folds=2, epochs=2)
    assert set(scored.ids[scored.labels == 0]) <= set(swept.predictions["none"]["validation"].ids) <= set(scored.ids)
    assert twostage.train(cache).embedder.tuned.keys() == model.embedder.tuned.keys()


def test_a_fine_tuned_model_flags_noise_and_blanks_and_not_its_validation_images(lesions, model):
    Image.new("RGB", (224, 224), "tan").save("blank.png")
    Image.fromarray(np.random.default_rng(0).integers(0, 256, (224, 224, 3), np.uint8)).save("noise.png")
    assert twostage.predict(model, ["blank.png", "noise.png"]).predicted.tolist() == ["unfamiliar"] * 2
    assert not twostage.predict(model, lesions[0]).unfamiliar.any()


def test_the_default_run_and_its_leaky_twin_go_through_the_command_line_on_one_core(lesions, command):
    few = sorted(lesions[0].iterdir())[:24]
    done = command(
        "finetune",
        *few,
        "--labels",
        lesions[1],
        "--backbone",
        "mobilenetv2",
        "--epochs",
        "1",
        "--batch-size",
        "4",
        "--leaky",
        "-o",
        "run",
        before=ON_ONE_CORE,
        timeout=600,
    )
    assert (
        "minutes of training are left" in done.stderr and "WARNING" not in done.stderr and "Warning" not in done.stderr
    )
    assert twostage.info("run/balanced.model")["embedder"]["views"] == 8
    assert twostage.read_results("run")["balanced"]["leaky"]["accuracy"] >= 0


def test_a_loss_that_turns_nan_stops_the_run_with_the_cause(lesions, monkeypatch):
    from twostage.finetuning import trainer

    monkeypatch.setattr(trainer, "keras_loss", lambda loss: lambda labels, logits: logits[:, 0] * np.nan)
    with pytest.raises(
        twostage.TwostageError, match=r"original: the loss turned NaN in epoch 1 at a learning rate of 0\.1"
    ):
        twostage.finetune(lesions[0], labels=lesions[1], run="original", recipe="paper", **SMALL)


@pytest.mark.parametrize("left", ["*", ".checkpoint-*", "*.model"], ids=["finished", "unfinished", "a model"])
@pytest.mark.parametrize("change", [{"seed": 1}, {"epochs": 3}], ids=str)
def test_other_settings_never_replace_hours_of_work(change, left, lesions, unbroken):
    Path("run").mkdir()
    for path in filter(Path.is_file, unbroken.folder.glob(left)):
        shutil.copy(path, "run")
    before = {path: path.read_bytes() for path in Path("run").iterdir()}
    with pytest.raises(twostage.TwostageError, match=r"other images or settings.*--overwrite"):
        twostage.finetune(lesions[0], labels=lesions[1], run="augmented-focal", output="run", **SMALL | change)
    assert before == {path: path.read_bytes() for path in before}


def test_neither_a_sweep_nor_train_replaces_fine_tuning(unbroken, embedded, model):
    with pytest.raises(twostage.TwostageError, match="holds the results of `finetune`"):
        twostage.balance_all(embedded, output=unbroken)
    with pytest.raises(twostage.TwostageError, match="is a fine-tuned model"):
        twostage.train(embedded, output=model)
    assert (twostage.redraw(unbroken, output="again").folder / "report.html").read_bytes() == (
        unbroken.folder / "report.html"
    ).read_bytes()


def test_copies_count_once_in_a_runs_scores_and_card(lesions):
    images, lines = shutil.copytree(lesions[0], Path("images")), lesions[1].read_text().splitlines()
    for line in [line for line in lines if ",veiled," in line]:
        original = next(images.glob(f"{Path(line.split(',')[0]).stem}.*"))
        shutil.copy(original, original.with_name(f"again-{original.name}"))
        lines.append(f"again-{line}")
    Path("labels.csv").write_text("\n".join(lines))
    results = twostage.finetune(images, labels="labels.csv", run="original", **SMALL | {"epochs": 1})
    rows = results.predictions["original"]["validation"]
    veiled = int((rows.labels == results.data["classes"].index("veiled")).sum())
    for scores in (results["original"]["validation"], twostage.info(results.folder / "original.model")["metrics"]):
        assert scores["per_class"]["veiled"]["support"] == veiled / 2 > 0
    assert results.data["shortcuts"] == []


def test_the_frozen_head_is_the_sweeps_on_the_same_split_and_is_paired_with_each_run(lesions, unbroken):
    cache = twostage.embed(lesions[0], labels=lesions[1], backbone="mobilenetv2", precision="float32")
    swept = twostage.balance_all(cache, techniques="logit-adjust", split=SMALL["split"]).predictions["logit-adjust"]
    frozen = unbroken.predictions["frozen"]["validation"]
    assert frozen.ids.tolist() == swept["validation"].ids.tolist()
    np.testing.assert_allclose(frozen.scores, swept["validation"].scores, atol=0.02)
    gap = unbroken["augmented-focal"]["differences"]["frozen"]
    ours, theirs = (unbroken[name]["validation"]["balanced_accuracy"] for name in ("augmented-focal", "frozen"))
    assert gap["interval"][0] <= gap["difference"] == pytest.approx(ours - theirs)
    compared = advice(unbroken.data | {"recommended": "augmented-focal"}, None)[-1]
    assert compared.startswith(f"Against the frozen head, its balanced accuracy differs by {ours - theirs:+.3f}")
    predicted = twostage.predict(unbroken.folder / "frozen.model", cache)
    np.testing.assert_allclose(predicted.decision[frozen.rows], frozen.scores, atol=0.02)


def test_a_test_set_is_scored_and_kept_out_of_training_and_classes_are_merged(lesions):
    tested = sorted(lesions[0].iterdir())[:12]
    # Only --group-column says that this heading is of ids.
    (table := Path("labels.csv")).write_text(lesions[1].read_text().replace("lesion_id", "Akte"))
    options = {"test": tested, "test_labels": table, "merge": {"odd": ["ragged", "veiled"]}, "epochs": 1}
    results = twostage.finetune(lesions[0], labels=table, group_column="Akte", run="original", **SMALL | options)
    assert results.data["classes"] == ["even", "odd"]
    model = read_model(results.folder / "original.model")
    lesion_of = dict(line.split(",")[::2] for line in lesions[1].read_text().splitlines())
    for name in ("original", "frozen"):
        rows = results.predictions[name]["test"]
        assert sorted(rows.ids) == [path.stem for path in tested]
        assert {lesion_of[one] for one in model.embedder.seen.ids}.isdisjoint(map(lesion_of.__getitem__, rows.ids))
        predicted = twostage.predict(results.folder / f"{name}.model", tested)
        np.testing.assert_allclose(predicted.decision[rows.rows], rows.scores, atol=0.02)


def test_every_epoch_has_its_size_and_each_class_goes_through_all_its_images():
    from twostage.backbones.presets import PRESETS
    from twostage.finetuning.loop import LabelledViews, RunPlan
    from twostage.finetuning.recipes import BACKBONE_RECIPES
    from twostage.finetuning.runs import RUNS, drawn_counts

    labels = np.repeat([0, 1], [900, 100])
    counts, views = drawn_counts(RUNS[-1], np.bincount(labels)), LabelledViews(np.arange(1000), 0 * labels, labels)
    assert counts.tolist() == [750, 250]
    recipe = BACKBONE_RECIPES["tuned"].changed(epochs=8, batch_size=25)
    plan = RunPlan("", PRESETS["resnet50"], None, views, views, None, counts, None, True, recipe, 0, None)
    times = np.bincount(np.concatenate([plan._drawn(epoch) for epoch in range(6)]))
    assert set(times[:900]) == {5} and set(times[900:]) == {15}
    assert list(map(plan.size_in, range(8))) == [160] * 4 + [224] * 4


def test_a_model_that_litert_scored_predicts_and_embeds_as_it_was_scored(lesions, monkeypatch):
    from twostage.finetuning import features, loop

    monkeypatch.setattr(features, "_WORTH_CONVERTING", 0)
    monkeypatch.setattr(loop, "_FEWEST_SMALL_STEPS", 0)
    results = twostage.finetune(lesions[0], labels=lesions[1], **SMALL)
    assert "160 pixels up to epoch 1" in results.data["protocol"]["training"]
    model, scored = results.folder / "balanced.model", results.predictions["balanced"]["validation"]
    for inputs in (lesions[0], twostage.embed(lesions[0], backbone=model, views=8)):
        np.testing.assert_allclose(twostage.predict(model, inputs).decision[scored.rows], scored.scores, atol=0.02)
