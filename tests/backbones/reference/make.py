"""Write `features.npz`: every preset's features of the drawn images, as timm and transformers compute them.

It needs torch, timm, transformers and numpy. It does not import twostage, so the features are an independent check.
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

# The repositories and revisions must be those of twostage/backbones/presets.py.
MOBILENETV2 = "timm/mobilenetv2_100.ra_in1k", "5afa12513b048c79b9147a5d210e9bdc50035481"
RESNET50 = "timm/resnet50.tv_in1k", "78f3ecfdb38e06d9b8397f662e7ab8fee96026fa"
DINOV2 = "facebook/dinov2-small", "ed25f3a31f01632728cabb09d1542f84ab7b0056"
MEAN, DEVIATION = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)


def timm_features(repository, revision, stages, images):
    """Return the model's own pooled features, and the pooled outputs of the named stages side by side."""
    model = timm.create_model(f"hf-hub:{repository}@{revision}", pretrained=True, num_classes=0).eval()
    pooled = []
    for stage in stages:
        model.get_submodule(stage).register_forward_hook(lambda _, __, output: pooled.append(output.mean(dim=(2, 3))))
    last = model(images)
    return last, torch.cat(pooled, dim=1)


def dinov2_features(repository, revision, images):
    """Return the final class token, and the class token and mean patch token after blocks 3, 6, 9 and 12."""
    model = transformers.AutoModel.from_pretrained(repository, revision=revision).eval()
    pooled = []

    def pool(_, __, output):
        tokens = model.layernorm(output[0] if isinstance(output, tuple) else output)
        pooled.extend([tokens[:, 0], tokens[:, 1:].mean(dim=1)])

    for block in model.encoder.layer[2::3]:
        block.register_forward_hook(pool)
    last = model(pixel_values=images).pooler_output
    return last, torch.cat(pooled, dim=1)


@torch.inference_mode()
def reference_features(pixels):
    """Return the features of uint8 RGB images under each preset's name."""
    images = ((torch.from_numpy(pixels) / 255 - torch.tensor(MEAN)) / torch.tensor(DEVIATION)).permute(0, 3, 1, 2)
    networks = {
        # timm's `bn2` includes the ReLU6 that follows the last convolution.
        "mobilenetv2": timm_features(*MOBILENETV2, [*(f"blocks.{stage}" for stage in range(7)), "bn2"], images),
        "resnet50": timm_features(*RESNET50, ["layer1", "layer2", "layer3", "layer4"], images),
        "dinov2-small": dinov2_features(*DINOV2, images),
    }
    features = {}
    for name, (last, layers) in networks.items():
        features[name], features[f"{name}-layers"] = last.numpy(), layers.numpy()
    return features


if __name__ == "__main__":
    pixels = drawn_pixels()
    np.savez_compressed(
        Path(__file__).with_name("features.npz"),
        **reference_features(pixels),
        pixels_sha256=hashlib.sha256(pixels.tobytes()).hexdigest(),
        versions=", ".join(f"{library.__name__} {library.__version__}" for library in (torch, timm, transformers, np)),
    )
