"""Stage one as an expert PyTorch user writes it: reduced-scale decoding in threads, channels last, and bfloat16
where the processor has it. Prints seconds.

The weights are random, which does not change the time.
Usage: python embed_tuned.py IMAGE_FOLDER mobilenetv2|resnet50|dinov2-small
"""

# The clock starts before the libraries are imported, because a user waits for the imports too.
# ruff: noqa: E402

import os
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

start = time.perf_counter()
import numpy as np
import timm
import torch
from PIL import Image

paths = sorted(Path(sys.argv[1]).rglob("*.jpg"))
gpu = torch.cuda.is_available()
device, batch = ("cuda", 128) if gpu else ("cpu", 8)
dtype = torch.bfloat16 if gpu or torch.cpu._is_avx512_bf16_supported() else torch.float32
name, options = {
    "mobilenetv2": ("mobilenetv2_100", {}),
    "resnet50": ("resnet50", {}),
    "dinov2-small": ("vit_small_patch14_dinov2", {"img_size": 224}),
}[sys.argv[2]]
model = timm.create_model(name, num_classes=0, **options).eval().to(device, dtype, memory_format=torch.channels_last)


def load(path):
    with Image.open(path) as image:
        image.draft("RGB", (224, 224))
        return np.asarray(image.convert("RGB").resize((224, 224), Image.BICUBIC))


def embed(pixels):
    return model(torch.from_numpy(np.stack(pixels)).to(device).permute(0, 3, 1, 2).to(dtype) / 255)


with ThreadPoolExecutor(os.cpu_count()) as pool, torch.inference_mode():
    images = pool.map(load, paths)
    parts = [embed([next(images) for _ in paths[at : at + batch]]) for at in range(0, len(paths), batch)]
    features = torch.cat(parts).float().cpu()
assert len(features) == len(paths)
print(f"{time.perf_counter() - start:.1f}")
