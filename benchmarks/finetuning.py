"""Compare the images a second of `twostage finetune` on a CPU with those of a PyTorch script's bare steps.

Ours are of the default run and recipe. They count reading, augmenting and tracing, over all epochs.
"""

import shutil
import sys

from measuring import PEERS, arguments, datasets, parse, table, timed

import twostage

BACKBONES = ("mobilenetv2", "resnet50")


def rows(options):
    for backbone in options.only:
        peer = float(timed(sys.executable, PEERS / "finetune_timm.py", backbone, 10).output.split()[-1])
        shutil.rmtree(folder := options.work / f"finetuning-{backbone}", ignore_errors=True)
        entry = twostage.finetune(
            **datasets(options.data)["ham_lesions"],
            backbone=backbone,
            epochs=options.epochs,
            split="50/50",
            output=folder,
        )["balanced"]
        ours = sum(entry["counts_after"].values()) * options.epochs / entry["seconds"]
        yield (
            backbone,
            f"{ours:.0f}",
            f"{peer:.0f}",
            f"{ours / peer:.2f}x",
            f"{entry['validation']['balanced_accuracy']:.3f}",
        )


if __name__ == "__main__":
    parser = arguments(__doc__, BACKBONES)
    parser.add_argument("--epochs", type=int, default=6)
    table("Fine-tuning", ["backbone", "images/s", "timm images/s", "ratio", "balanced accuracy"], rows(parse(parser)))
