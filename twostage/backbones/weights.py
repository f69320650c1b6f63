"""Pinned weights, from the Hugging Face hub or a local file. There is no fallback."""

import hashlib
import logging
import os
from contextlib import suppress
from functools import partial
from pathlib import Path

from twostage._runtime.storage import is_writable, writable_cache
from twostage.backbones.backbone import Backbone
from twostage.errors import TwostageError

FOLDER_VARIABLE = "TWOSTAGE_WEIGHTS"
HUB = "hf://"
_LONGEST_TIMEOUT = 86_400
"""In seconds. People set a huge one to mean none, and from 25 days up it overflows in the hub's HTTP library."""


def from_hub(repository: str, file: str, revision: str | None, fix: str) -> Path:
    """Return a file of the hub, downloaded once. `fix` ends the message if that fails."""
    os.environ["HF_HUB_DISABLE_TELEMETRY"] = "1"
    from huggingface_hub import constants, get_token, hf_hub_download

    constants.HF_HUB_DISABLE_TELEMETRY = True
    constants.HF_HUB_ETAG_TIMEOUT = min(constants.HF_HUB_ETAG_TIMEOUT, _LONGEST_TIMEOUT)
    constants.HF_HUB_DOWNLOAD_TIMEOUT = min(constants.HF_HUB_DOWNLOAD_TIMEOUT, _LONGEST_TIMEOUT)
    logger = logging.getLogger("huggingface_hub")
    level = logger.level
    folder, token = Path(constants.HF_HUB_CACHE), None
    with suppress(OSError):  # A container's user may not even read its home.
        token = get_token()
    download = partial(hf_hub_download, repository, file, revision=revision, token=token or False)
    if not is_writable(folder):
        with suppress(OSError, ValueError):
            return Path(download(local_files_only=True))
        folder = writable_cache() / "hub"
        os.environ.setdefault("HF_XET_CACHE", str(folder.with_name("xet")))
    logger.setLevel(logging.ERROR)
    try:
        return Path(download(cache_dir=folder))
    except Exception as error:  # The client passes on the errors of whichever HTTP library it uses.
        raise TwostageError(
            f"cannot download {file} from huggingface.co/{repository} ({type(error).__name__}). {fix}"
        ) from error
    finally:
        logger.setLevel(level)


def file_digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def _preset_file(backbone: Backbone) -> Path:
    name, weights = f"{backbone.weights.local_name}.safetensors", backbone.weights
    if not (folder := os.environ.get(FOLDER_VARIABLE)):
        fix = f"Check the connection, or save it as {name} in a folder and set {FOLDER_VARIABLE} to that folder."
        return from_hub(weights.repository, "model.safetensors", weights.revision, fix)
    if not (path := Path(folder, name)).is_file():
        raise TwostageError(
            f"cannot read the weights {path}: there is no such file. Save model.safetensors of "
            f"{weights.repository} under that name, or unset {FOLDER_VARIABLE}."
        )
    return path


def _own_file(backbone: Backbone, location: str) -> Path:
    name = location.replace("\\", "/").rpartition("/")[2]
    fix = f"Set {FOLDER_VARIABLE} to a folder that holds that {name}."
    folder = os.environ.get(FOLDER_VARIABLE)
    if folder and (path := Path(folder, name)).is_file() and file_digest(path) == backbone.weights.sha256:
        return path
    if location.startswith(HUB):
        repository, _, rest = location.removeprefix(HUB).partition("@")
        revision, _, file = rest.partition("/")
        return from_hub(repository, file, revision, fix)
    if not Path(location).is_file():
        raise TwostageError(f"the weights of {backbone.name} are no longer at {location}. {fix}")
    return Path(location)


def weights_file(backbone: Backbone) -> Path:
    """Return the file of a backbone's weights, checked against its pinned digest."""
    path = _own_file(backbone, backbone.origin.location) if backbone.origin else _preset_file(backbone)
    try:
        digest = file_digest(path)
    except OSError as error:
        raise TwostageError(f"cannot read the weights {path}: {error.strerror}.") from error
    if digest == backbone.weights.sha256:
        return path
    if backbone.origin:
        raise TwostageError(
            f"{path} has changed since the features of {backbone.name} were made. "
            "Restore it, or embed the images again with --backbone and --overwrite."
        )
    raise TwostageError(
        f"{path} is not the pinned weights of {backbone.weights.repository}. Delete it and fetch it again."
    )
