"""Stage one as a PyTorch user writes it: DataLoader and timm, channels last. Prints seconds.

The weights are random, which does not change the time.
Usage: python embed_timm.py IMAGE_FOLDER mobilenetv2|resnet50
"""

# The clock starts before the libraries are imported, because a user waits for the imports too.
# ruff: noqa: E402

import os
import sys
import time
from pathlib import Path

start = time.perf_counter()
import timm
import torch
from PIL import Image
from torchvision import transforms

paths = sorted(Path(sys.argv[1]).rglob("*.jpg"))
gpu = torch.cuda.is_available()
device = "cuda" if gpu else "cpu"
prepare = transforms.Compose([transforms.Resize((224, 224)), transforms.ToTensor()])


class Images(torch.utils.data.Dataset):
    def __len__(self):
        return len(paths)

    def __getitem__(self, index):
        return prepare(Image.open(paths[index]).convert("RGB"))


name = {"mobilenetv2": "mobilenetv2_100", "resnet50": "resnet50"}[sys.argv[2]]
model = timm.create_model(name, num_classes=0).eval().to(device, memory_format=torch.channels_last)
loader = torch.utils.data.DataLoader(
    Images(), batch_size=128 if gpu else 8, num_workers=os.cpu_count() if gpu else 0, pin_memory=gpu
)
with torch.inference_mode(), torch.autocast(device, enabled=gpu):
    features = torch.cat([model(x.to(device, memory_format=torch.channels_last)).cpu() for x in loader])
assert len(features) == len(paths)
print(f"{time.perf_counter() - start:.1f}")
