"""Pinned pretrained weights, from the Hugging Face hub or a local folder. There is no fallback."""

import hashlib
import logging
import os
from pathlib import Path

from twostage.backbones.backbone import Backbone
from twostage.errors import TwostageError

FOLDER_VARIABLE = "TWOSTAGE_WEIGHTS"


def _download(backbone: Backbone) -> Path:
    os.environ["HF_HUB_DISABLE_TELEMETRY"] = "1"
    from huggingface_hub import constants, hf_hub_download

    constants.HF_HUB_DISABLE_TELEMETRY = True
    logger = logging.getLogger("huggingface_hub")
    level = logger.level
    logger.setLevel(logging.ERROR)
    try:
        return Path(
            hf_hub_download(backbone.weights.repository, "model.safetensors", revision=backbone.weights.revision)
        )
    except Exception as error:  # The client passes on the errors of whichever HTTP library it uses.
        raise TwostageError(
            f"cannot download the weights of {backbone.name} from huggingface.co/{backbone.weights.repository} "
            f"({type(error).__name__}). Check the connection, or save its model.safetensors as "
            f"{backbone.architecture}.safetensors in a folder and set {FOLDER_VARIABLE} to that folder."
        ) from error
    finally:
        logger.setLevel(level)


def weights_file(backbone: Backbone) -> Path:
    """Return the file of a backbone's published weights, checked against its pinned digest."""
    folder = os.environ.get(FOLDER_VARIABLE)
    path = Path(folder, f"{backbone.architecture}.safetensors") if folder else _download(backbone)
    try:
        with path.open("rb") as file:
            digest = hashlib.file_digest(file, "sha256").hexdigest()
    except OSError as error:
        raise TwostageError(
            f"cannot read the weights {path}: {error.strerror}. Save model.safetensors of "
            f"{backbone.weights.repository} under that name, or unset {FOLDER_VARIABLE}."
        ) from error
    if digest != backbone.weights.sha256:
        raise TwostageError(
            f"{path} is not the pinned weights of {backbone.weights.repository}. Delete it and fetch it again."
        )
    return path
