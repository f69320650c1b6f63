"""The Python API behaves as a library."""

import inspect
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import twostage
from twostage.cli import main


@pytest.fixture
def cache(blobs):
    features, labels = blobs((60, 30, 20, 10))
    return twostage.import_features(features, labels=labels, groups=np.arange(120) // 2, name="made")


def test_numpy_numbers_sets_none_and_the_home_folder_are_accepted(cache, monkeypatch, tmp_path):
    monkeypatch.setenv("HOME", str(tmp_path))
    plain = twostage.balance_all(
        cache, techniques="none,ros", folds=3, epochs=2, lr=0.5, merge={"x": ["1", "2"]}, drop_class="3"
    )
    odd = twostage.balance_all(
        "~/cache/made.h5",
        techniques={"ros", "none"},
        folds=np.int64(3),
        epochs=np.float64(2),
        lr=np.float32(0.5),
        merge={"x": {np.int8(2), 1}},
        drop_class={3},
        leaky=np.False_,
        output="~/odd",
        **dict.fromkeys(("seed", "by", "recipe", "repeats", "rank_by")),
    )
    assert odd.folder == tmp_path / "odd"
    assert Path(odd, "predictions.csv").read_bytes() == Path(plain, "predictions.csv").read_bytes()
    model = twostage.train(cache, from_report=odd, sensitivity={0: np.float32(0.5)}, seed=np.int32(1))
    assert twostage.info(model)["seed"] == 1


def test_arrays_give_the_cache_that_their_file_gives(blobs):
    features, labels = blobs((30, 20))
    arrays = {"labels": labels, "ids": [f"i{n}" for n in range(50)], "groups": np.arange(50) // 5}
    np.savez("file.npz", features=features, **arrays)
    for given in (features, features.tolist(), np.asfortranarray(features, np.float64), {"features": features}):
        twostage.import_features(given, **arrays)
        assert twostage.info("cache/unnamed.h5")["groups"] == 10
        ours, theirs = twostage.import_features(given, **arrays), twostage.import_features("file.npz")
        np.testing.assert_equal((ours.features, ours.dataset.labels), (theirs.features, theirs.dataset.labels))


@pytest.mark.parametrize(
    ("function", "parameter", "value"),
    [
        *(
            ("balance_all", name, "many")
            for name in ("folds", "seed", "lr", "leaky", "merge", "split", "heads", "recipe")
        ),
        *(
            ("balance_all", name, "nowhere")
            for name in ("cache", "test", "techniques", "rank_by", "split_column", "by")
        ),
        *(
            ("balance_all", name, -2)
            for name in ("folds", "repeats", "seed", "jobs", "batch_size", "output", "techniques")
        ),
        ("balance_all", "epochs", 2.5),
        ("balance_all", "lr", float("nan")),
        ("balance_all", "positive", "1"),
        ("balance_all", "drop_class", ["z"]),
        *(("train", name, "nowhere") for name in ("technique", "head", "from_report", "split_column", "sensitivity")),
        ("train", "sensitivity", {"1": 95}),
        *(
            ("embed", name, "nowhere")
            for name in ("images", "labels", "metadata", "backbone", "engine", "label_column")
        ),
        ("embed", "images", []),
        ("embed", "images", None),
        ("embed", "views", 3),
        ("import_features", "file", np.ones(5)),
        ("import_features", "file", [[1, 2], [3]]),
        ("import_features", "labels", [0, 1]),
        *(("finetune", name, "nowhere") for name in ("run", "recipe", "gamma")),
        ("evaluate", "specificity", "high"),
        ("evaluate", "model", "nowhere"),
        ("explain", "model", "nowhere"),
        ("fetch", "name", "nowhere"),
    ],
    ids=str,
)
def test_a_bad_argument_is_a_value_error_that_names_its_parameter(function, parameter, value, cache, lesions):
    first = {
        "embed": {"images": lesions[0]},
        "evaluate": {"model": "any.model", "inputs": cache},
        "explain": {"images": lesions[0]},
        "finetune": {"images": lesions[0]},
        "import_features": {"file": np.eye(4)},
    }
    with pytest.raises(twostage.TwostageError, match=rf"^{parameter}\b") as raised:
        getattr(twostage, function)(**first.get(function, {}) | {parameter: value})
    assert isinstance(raised.value, ValueError)


HOST = """
import logging, numpy as np
{before}
def state():
    return [(one.level, list(one.handlers), one.propagate) for one in (logging.root, logging.getLogger("twostage"))]
before = state()
import twostage
twostage.train(twostage.import_features(np.eye(20), labels=np.arange(20) % 2), epochs=1)
assert state() == before
"""


@pytest.mark.parametrize(
    ("before", "expected"),
    [
        ("", "No sweep"),
        ("logging.basicConfig(level='INFO', format='host: %(message)s')", "host: No sweep"),
        ("logging.getLogger('twostage').setLevel('WARNING')", ""),
    ],
)
def test_the_hosts_logging_is_left_alone_and_obeyed(before, expected):
    done = subprocess.run(
        [sys.executable, "-c", HOST.format(before=before)], capture_output=True, text=True, check=True
    )
    notices = [line.partition(" of this")[0] for line in done.stderr.splitlines() if "No sweep" in line]
    assert notices == ([expected] if expected else [])


@pytest.mark.parametrize("name", sorted(main.commands.keys() - {"techniques"}))
def test_a_command_has_the_options_of_its_function(name):
    parameters = inspect.signature(getattr(twostage, name.replace("-", "_"))).parameters.keys() - {
        "ids",
        "groups",
        "cv",
    }
    assert {option.name for option in main.commands[name].params} - {"as_json"} == parameters
