"""Rerun study 2's fine-tuning runs on any labelled images, and compare them with a frozen head on the same split."""

import argparse
from pathlib import Path

from measuring import short_digest, table

import twostage
from twostage.formats.summary import with_interval

PUBLISHED = {"original": "68.34", "augmented": "70.89", "focal": "93.34", "augmented-focal": "98.85"}


def row(name, entry):
    if entry["status"] != "ok":
        return [name, PUBLISHED.get(name, ""), entry["note"], *[""] * 5]
    scored, leaky = entry["validation"], entry.get("leaky")
    gap = entry["training"]["balanced_accuracy"] - scored["balanced_accuracy"]
    return [
        name,
        PUBLISHED.get(name, ""),
        with_interval(scored, "balanced_accuracy"),
        *(f"{value:.3f}" for value in (scored["accuracy"], scored["auc"], scored["one_vs_rest_accuracy"], gap)),
        f"{leaky['balanced_accuracy']:.3f} / {leaky['one_vs_rest_accuracy']:.3f}" if leaky else "",
    ]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("images")
    parser.add_argument("--labels", required=True)
    parser.add_argument("--metadata")
    parser.add_argument("--backbone", default="resnet50")
    parser.add_argument("--run", default="all")
    parser.add_argument("--recipe", default="tuned")
    parser.add_argument("--epochs", type=int)
    parser.add_argument("--leaky", action="store_true")
    parser.add_argument("--output", type=Path, help="default: a folder under reports/ for each choice of options")
    given = vars(parser.parse_args())
    given["output"] = given["output"] or Path("reports", f"study2-{short_digest(given)}")
    tuned = twostage.finetune(**given)
    rows = [row(entry["name"], entry) for entry in tuned.techniques]
    header = [
        "run",
        "published %",
        "balanced accuracy (95%)",
        "accuracy",
        "AUC",
        "one against the rest",
        "recall gap",
        "leaky",
    ]
    table(f"{given['backbone']} on {tuned.data['protocol']['device']}", header, rows)
    print(f"\nThe reports and models are in {given['output']}.")
