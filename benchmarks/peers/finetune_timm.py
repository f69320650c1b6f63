"""Fine-tuning steps as an expert PyTorch user writes them, on pixels in memory. Prints images a second.

The weights and pixels are random, which does not change the time.
Usage: python finetune_timm.py mobilenetv2|resnet50 STEPS
"""

import sys
import time

import timm
import torch

gpu = torch.cuda.is_available()
device, batch, steps = "cuda" if gpu else "cpu", 128 if gpu else 32, int(sys.argv[2])
name = {"mobilenetv2": "mobilenetv2_100", "resnet50": "resnet50"}[sys.argv[1]]
model = timm.create_model(name, num_classes=8).to(device, memory_format=torch.channels_last)
optimizer = torch.optim.AdamW(model.parameters(), 2e-4, fused=True)
pixels = torch.randint(256, (batch, 224, 224, 3), dtype=torch.uint8)
labels = torch.randint(8, (batch,), device=device)

for step in range(-3, steps):
    if step == 0:
        loss.item()  # noqa: F821 (the warm-up steps set it; reading it waits for the GPU to finish them)
        start = time.perf_counter()
    with torch.autocast(device, torch.bfloat16, enabled=gpu or torch.cpu._is_avx512_bf16_supported()):
        loss = torch.nn.functional.cross_entropy(model(pixels.to(device).permute(0, 3, 1, 2) / 255), labels)
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
loss.item()
print(f"{batch * steps / (time.perf_counter() - start):.1f}")
