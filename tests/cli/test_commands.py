import json
import os
import re
from pathlib import Path

import pytest

NO_KERAS = "import sys; sys.modules.update(tensorflow=None, keras=None, jax=None)"
LIGHT = NO_KERAS + "; sys.modules.update(sklearn=None, scipy=None, numba=None, PIL=None)"


def test_the_main_job_runs_without_tensorflow_or_its_noise(command, lesions, embedded):
    images, labels = lesions
    done = command("embed", images, "--labels", labels, "-o", "cache/set.h5", before=NO_KERAS)
    assert "Engine: LiteRT" in done.stderr and "even 36" in done.stdout
    assert not re.search("INFO|WARNING|XNNPACK", done.stderr)
    assert "Embedded 0 images" in command("embed", images, "--labels", labels, "-o", "cache/set.h5").stderr
    assert json.loads(command("info", "--json", before=LIGHT).stdout)["groups"] == 30
    assert (
        "Best: " in command("balance-all", "--techniques", "none,smote,focal", "--epochs", "3", before=NO_KERAS).stdout
    )
    assert "the recommendation of the sweep" in command("train", "--sensitivity", "veiled=0.9", before=NO_KERAS).stderr
    assert "sensitivity of 0.9 in veiled" in command("info", "models/set.model", before=LIGHT).stdout
    lines = command("predict", "models/set.model", next(images.iterdir()), before=NO_KERAS).stdout.splitlines()
    assert len(lines) == 2 and lines[0] == "image,predicted,even,ragged,veiled"
    assert "so too high" in command("predict", "models/set.model", "cache/set.h5", "-o", "p.csv").stdout
    assert "Pictures with copies: 0" in command("audit", before=NO_KERAS).stdout


def test_the_compiled_engine_prints_no_log_noise(command, lesions):
    errors = command("embed", next(lesions[0].iterdir()), "--engine", "compiled").stderr
    assert all(re.match("Engine: compiled|Embedd|No label|$", line) for line in errors.splitlines()), errors


@pytest.mark.parametrize("words", [["--help"], ["balance-all", "--help"], ["techniques"]], ids=" ".join)
def test_help_imports_nothing_heavy(words, command):
    assert "balanc" in command(*words, before=LIGHT).stdout


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        ("embed nowhere", "nowhere"),
        ("embed {images} --labels other.csv", "other.csv"),
        ("embed {images} --backbone vgg", "neither a backbone nor a model"),
        ("embed {images} --views 3", "1, 2, 4 or 8"),
        ("balance-all", "no cache in cache/"),
        ("balance-all {cache} --merge oops", "NAME=A,B"),
        ("balance-all {cache} --rank-by speed", "--rank-by cannot be"),
        ("balance-all {cache} --by sex", "not a metadata column"),
        ("balance-all {cache} --epochs 0", "above 0"),
        ("predict {cache} {images}", "is a cache, where a model is needed"),
        ("evaluate {cache} {images}", "is a cache, where a model is needed"),
        ("explain {cache} {images}", "is a cache, where a model is needed"),
        ("finetune {images} --run best", 'no run "best"'),
    ],
)
def test_a_mistake_gives_one_message_and_writes_nothing(words, cause, command, lesions, embedded):
    Path("other.csv").write_text("image,label\nx,a\ny,b\n")
    done = command(*words.format(images=lesions[0], cache=embedded.path).split(), status=2)
    assert cause in done.stderr and done.stderr.count("Error:") == 1 and not done.stdout
    assert [path.name for path in Path().rglob("[!.]*") if path.is_file()] == ["other.csv"]


@pytest.mark.parametrize("source", ["hub", "folder"])
def test_unreachable_weights_give_one_message_and_no_cache(source, command, lesions, tmp_path):
    missing = {"HF_HUB_OFFLINE": "1", "HF_HUB_CACHE": "empty"} if source == "hub" else {"TWOSTAGE_WEIGHTS": "empty"}
    environment = os.environ | {"TWOSTAGE_CACHE_DIR": str(tmp_path / "converted")} | missing
    assert "TWOSTAGE_WEIGHTS" in command("embed", lesions[0], status=2, env=environment).stderr
    assert not list(Path().rglob("*.h5")) and not list(Path().rglob("*.tflite"))


def test_several_caches_are_listed(command, blobs, cache_of):
    for name in ("one", "two"):
        cache_of(*blobs((5, 5)), name=name)
    assert "cache/one.h5, cache/two.h5".replace("/", os.sep) in command("balance-all", status=2).stderr
