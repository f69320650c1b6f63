"""Write `features.npz`: every preset's features of the drawn images, as timm and transformers compute them.

It needs torch, timm, transformers and scipy. It does not import twostage, so the features are an independent check.
Usage: python tests/backbones/reference/make.py

The file holds a float32 array of shape (3, width) under each preset's name, and two strings: `pixels_sha256`, the
digest of `drawn_pixels().tobytes()`, and `versions`, the versions of the libraries.
"""

import hashlib
from pathlib import Path

import numpy as np
import timm
import torch
import transformers
from pixels import drawn_pixels
from pooling import statistics

# The repositories and revisions must be those of twostage/backbones/presets.py.
MOBILENETV2 = "timm/mobilenetv2_100.ra_in1k", "5afa12513b048c79b9147a5d210e9bdc50035481"
RESNET50 = "timm/resnet50.tv_in1k", "78f3ecfdb38e06d9b8397f662e7ab8fee96026fa"
DINOV2 = "facebook/dinov2-small", "ed25f3a31f01632728cabb09d1542f84ab7b0056"
DINOV2_BASE = "facebook/dinov2-base", "f9e44c814b77203eaa57a6bdbbd535f21ede1415"
MEAN, DEVIATION = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)


def over_lesion(pixels, maps):
    """Return the three statistics of (N, side, side, channels) maps, side by side."""
    return np.stack([np.concatenate(statistics(*pair)) for pair in zip(pixels, maps, strict=True)])


def timm_features(repository, revision, stages, lesion_stages, pixels, images):
    """Return the model's own pooled features, the pooled outputs of its stages, and some of those over the lesion."""
    model = timm.create_model(f"hf-hub:{repository}@{revision}", pretrained=True, num_classes=0).eval()
    maps = []
    for stage in stages:
        model.get_submodule(stage).register_forward_hook(lambda _, __, out: maps.append(out.movedim(1, 3).numpy()))
    last = model(images).numpy()
    return last, [own.mean(axis=(1, 2)) for own in maps], [over_lesion(pixels, own) for own in maps[lesion_stages]]


def dinov2_features(repository, revision, pixels, images):
    """Return the final class token, and the class token and pooled patches after blocks 3, 6, 9 and 12."""
    model = transformers.AutoModel.from_pretrained(repository, revision=revision).eval()
    layers, lesion = [], []

    def pool(_, __, output):
        tokens = model.layernorm(output[0] if isinstance(output, tuple) else output).numpy()
        layers.extend([tokens[:, 0], tokens[:, 1:].mean(axis=1)])
        lesion.extend([tokens[:, 0], over_lesion(pixels, tokens[:, 1:].reshape(len(tokens), 16, 16, -1))])

    for block in model.encoder.layer[2::3]:
        block.register_forward_hook(pool)
    return model(pixel_values=images).pooler_output.numpy(), layers, lesion


@torch.inference_mode()
def reference_features(pixels):
    """Return the features of uint8 RGB images under each preset's name."""
    images = ((torch.from_numpy(pixels) / 255 - torch.tensor(MEAN)) / torch.tensor(DEVIATION)).permute(0, 3, 1, 2)
    # timm's `bn2` includes the ReLU6 that follows the last convolution.
    blocks = [*(f"blocks.{stage}" for stage in range(7)), "bn2"]
    networks = {
        "mobilenetv2": timm_features(*MOBILENETV2, blocks, slice(1, 7), pixels, images),
        "resnet50": timm_features(*RESNET50, [f"layer{stage}" for stage in range(1, 5)], slice(3), pixels, images),
        "dinov2-small": dinov2_features(*DINOV2, pixels, images),
    }
    features = {"dinov2-base-lesion": np.hstack(dinov2_features(*DINOV2_BASE, pixels, images)[2])}
    for name, (last, layers, lesion) in networks.items():
        features |= {name: last, f"{name}-layers": np.hstack(layers), f"{name}-lesion": np.hstack(lesion)}
    return {name: values.astype(np.float32) for name, values in features.items()}


if __name__ == "__main__":
    pixels = drawn_pixels()
    np.savez_compressed(
        Path(__file__).with_name("features.npz"),
        **reference_features(pixels),
        pixels_sha256=hashlib.sha256(pixels.tobytes()).hexdigest(),
        versions=", ".join(f"{library.__name__} {library.__version__}" for library in (torch, timm, transformers, np)),
    )
