"""Stage one as a Keras user writes it: tf.data, keras.applications, predict. Prints seconds.

The weights are random, which does not change the time.
Usage: python embed_keras.py IMAGE_FOLDER mobilenetv2|resnet50
"""

# The clock starts before the libraries are imported, because a user waits for the imports too.
# ruff: noqa: E402

import sys
import time
from pathlib import Path

start = time.perf_counter()
import keras
import tensorflow as tf

paths = sorted(str(p) for p in Path(sys.argv[1]).rglob("*.jpg"))
network = {"mobilenetv2": keras.applications.MobileNetV2, "resnet50": keras.applications.ResNet50}
model = network[sys.argv[2]](weights=None, include_top=False, pooling="avg", input_shape=(224, 224, 3))


def load(path):
    image = tf.io.decode_jpeg(tf.io.read_file(path), channels=3)
    return tf.image.resize(image, (224, 224)) / 255


images = tf.data.Dataset.from_tensor_slices(paths).map(load, num_parallel_calls=tf.data.AUTOTUNE)
features = model.predict(images.batch(32).prefetch(tf.data.AUTOTUNE), verbose=0)
assert len(features) == len(paths)
print(f"{time.perf_counter() - start:.1f}")
