"""Rerun study 1's 14 techniques on ISIC 2016, balancing before the split (leaky) and after it (honest)."""

import numpy as np
from measuring import STUDY_FEATURES, arguments, datasets, parse, table

import twostage

PUBLISHED = {  # accuracy, macro F1
    "none": (0.81, 0.45),
    "rus": (0.69, 0.69),
    "tomek": (0.93, 0.85),
    "nearmiss1": (0.64, 0.64),
    "nearmiss2": (0.67, 0.60),
    "nearmiss3": (0.77, 0.76),
    "cluster-centroids": (0.66, 0.65),
    "ncr": (0.63, 0.49),
    "ros": (0.72, 0.72),
    "smote": (0.88, 0.87),
    "adasyn": (0.88, 0.88),
    "smote-tomek": (0.86, 0.87),
    "smote-enn": (0.85, 0.87),
    "bagging": (0.66, 0.48),
}
SEEDS = range(5)

if __name__ == "__main__":
    options = parse(arguments(__doc__))
    given = datasets(options.data)
    train, test = (
        twostage.embed(**given[name], **STUDY_FEATURES, output=options.work / f"study1-{name}.h5")
        for name in ("isic2016", "isic2016-test")
    )

    def sweep(name, seed, **settings):
        output = options.work / "study1" / f"{name}-{seed}"
        return twostage.balance_all(train, techniques="paper", recipe="paper", seed=seed, output=output, **settings)

    split = [sweep("split", seed, split="80/10/10", leaky=True) for seed in SEEDS]
    official = [sweep("official", seed, split="90/10", test=test) for seed in SEEDS]

    def means(runs, name, part, metrics=("accuracy", "macro_f1")):
        return " / ".join(f"{np.mean([run[name][part][metric] for run in runs]):.2f}" for metric in metrics)

    rows = (
        [
            f"`{name}`",
            "{:.2f} / {:.2f}".format(*published),
            means(split, name, "leaky"),
            means(split, name, "test"),
            means(official, name, "test"),
            means(official, name, "test", ("balanced_accuracy", "auc")),
        ]
        for name, published in PUBLISHED.items()
    )
    header = [
        "technique",
        "published",
        "leaky 80/10/10",
        "honest 80/10/10",
        "official test set",
        "official test set, bal. acc. / AUC",
    ]
    table("Accuracy / macro F1, means of five seeds", header, rows)
