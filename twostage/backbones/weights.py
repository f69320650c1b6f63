"""Pinned pretrained weights, from the Hugging Face hub or a local folder. There is no fallback."""

import hashlib
import logging
import os
from pathlib import Path

from twostage.backbones.presets import Preset
from twostage.errors import TwostageError

FOLDER_VARIABLE = "TWOSTAGE_WEIGHTS"


def _download(preset: Preset) -> Path:
    os.environ["HF_HUB_DISABLE_TELEMETRY"] = "1"
    from huggingface_hub import constants, hf_hub_download

    constants.HF_HUB_DISABLE_TELEMETRY = True
    logging.getLogger("huggingface_hub").setLevel(logging.ERROR)
    try:
        return Path(hf_hub_download(preset.repository, "model.safetensors", revision=preset.revision))
    except Exception as error:  # The client passes on the errors of whichever HTTP library it uses.
        raise TwostageError(
            f"cannot download the weights of {preset.name} from huggingface.co/{preset.repository} "
            f"({type(error).__name__}). Check the connection, or save its model.safetensors as "
            f"{preset.module}.safetensors in a folder and set {FOLDER_VARIABLE} to that folder."
        ) from error


def weights_file(preset: Preset) -> Path:
    """Return the file of a preset's weights, checked against its pinned digest."""
    folder = os.environ.get(FOLDER_VARIABLE)
    path = Path(folder, f"{preset.module}.safetensors") if folder else _download(preset)
    try:
        with path.open("rb") as file:
            digest = hashlib.file_digest(file, "sha256").hexdigest()
    except OSError as error:
        raise TwostageError(
            f"cannot read the weights {path}: {error.strerror}. Save model.safetensors of {preset.repository} "
            f"under that name, or unset {FOLDER_VARIABLE}."
        ) from error
    if digest != preset.sha256:
        raise TwostageError(f"{path} is not the pinned weights of {preset.repository}. Delete it and fetch it again.")
    return path
