import json
import subprocess
import sys
import zipfile
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import twostage

STANDALONE = """
import sys
import numpy as np
from PIL import Image
pixels = np.stack([Image.open(path).convert("RGB").resize((224, 224), Image.BICUBIC) for path in sys.argv[2:]])
if sys.argv[1].endswith(".keras"):
    import keras
    model = keras.saving.load_model(sys.argv[1])
    probabilities, decision = model.predict(pixels)
    unfamiliar = model.get_layer("classify").predict(pixels)[2]
else:
    from ai_edge_litert.interpreter import Interpreter
    model = Interpreter(sys.argv[1])
    model.allocate_tensors()
    def run(image):
        model.set_tensor(model.get_input_details()[0]["index"], image[None])
        model.invoke()
        return [model.get_tensor(output["index"])[0] for output in model.get_output_details()]
    probabilities, decision = zip(*map(run, pixels))
    named = [model.get_signature_runner("classify")(pixels=image[None]) for image in pixels]
    unfamiliar = [own["unfamiliar"][0] for own in named]
    np.testing.assert_allclose([own["decision"][0] for own in named], decision, atol=1e-5)
assert "twostage" not in sys.modules
np.savez("exported.npz", probabilities=probabilities, decision=decision, unfamiliar=unfamiliar)
"""


@pytest.mark.parametrize(
    ("views", "precision", "options"),
    [
        (1, "float32", {"technique": "bagging:members=3", "merge": {"odd": "ragged,veiled"}}),
        (8, "auto", {"technique": "augment+threshold"}),
    ],
    ids=["two classes, a vote", "three classes, eight views"],
)
def test_images_cache_and_both_exported_files_agree(views, precision, options, lesions):
    cache = twostage.embed(lesions[0], labels=lesions[1], views=views, precision=precision)
    model = twostage.train(cache, sensitivity={"even": 0.8}, **options)
    files = sorted(lesions[0].iterdir())[:3]
    Image.new("RGB", (224, 224), "tan").save("x-blank.png")
    Image.fromarray(np.random.default_rng(0).integers(0, 256, (224, 224, 3), np.uint8)).save("x-noise.png")
    files += [Path("x-blank.png"), Path("x-noise.png")]
    expected = twostage.predict(model, files)
    assert expected.unfamiliar.tolist() == [False] * 3 + [True] * 2
    np.testing.assert_allclose(expected.probabilities[:3], twostage.predict(model, cache).probabilities[:3], atol=1e-4)
    for name in ("model.keras", "model.tflite"):
        subprocess.run([sys.executable, "-c", STANDALONE, twostage.export(model, name), *files], check=True)
        Path("own", name).parent.mkdir(exist_ok=True)
        Path("own", name).write_bytes(b"a network of the user's")
        with pytest.raises(twostage.TwostageError, match="not exported by twostage"):
            twostage.export(model, Path("own", name))
        assert b"twostage" in Path(name).read_bytes(), "an export must be known as ours"
        rounds_otherwise = name == "model.keras" and cache.embedder.precision == "int8"
        for output, values in np.load("exported.npz").items():
            np.testing.assert_allclose(values, getattr(expected, output), atol=0.01 if rounds_otherwise else 0.002)
        with zipfile.ZipFile(name) as archive:
            classes, card = (json.loads(archive.read(own)) for own in ("classes.json", "card.json"))
        assert classes == card["classes"] == list(model.classes) and card["metrics"] == model.card["metrics"]
        assert not any(private in Path(name).read_bytes() for private in (files[0].stem.encode(), bytes(cache.path)))


def test_a_model_of_imported_features_cannot_be_exported(blobs, cache_of):
    with pytest.raises(twostage.TwostageError, match="no backbone"):
        twostage.export(twostage.train(cache_of(*blobs((30, 20))), epochs=1), "model.keras")
