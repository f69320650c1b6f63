"""Which earlier work in a folder a fine-tuning command may resume, and which it must not replace."""

from pathlib import Path

from twostage._runtime.checkpoints import Checkpoints
from twostage._runtime.outputs import require_replaceable
from twostage.errors import TwostageError
from twostage.formats.model import read_model
from twostage.formats.results import Results
from twostage.report import require_own_folder


def open_checkpoints(folder: Path, digest: str, runs: list[str], *, overwrite: bool) -> Checkpoints:
    """Return the checkpoints of the images and settings that `digest` stands for. Other work is refused or deleted."""
    checkpoints = Checkpoints(folder, ".checkpoint-", digest)
    other = "with other images or settings, or by another release"

    def check_results(earlier: Results) -> None:
        if earlier.data["stage"] != "finetune":
            raise TwostageError(f"{folder} holds the results of `{earlier.data['stage']}`.")
        if earlier.data.get("training_digest") != digest:
            raise TwostageError(f"{folder} holds a backbone that was fine-tuned {other}: {earlier.data['command']}.")

    def check_checkpoints(folder: Path) -> None:
        if checkpoints.others():
            raise TwostageError(f"{folder} holds unfinished fine-tuning that was started {other}.")

    def check_model(path: Path) -> None:
        if read_model(path, with_training_images=False).card["training_data"].get("training_digest") != digest:
            raise TwostageError(f"{path} was trained {other}.")

    require_own_folder(folder, check_results, overwrite=overwrite)
    require_replaceable(folder, check_checkpoints, overwrite=overwrite)
    for run in runs:
        require_replaceable(folder / f"{run}.model", check_model, overwrite=overwrite)
    checkpoints.discard_others()
    return checkpoints
