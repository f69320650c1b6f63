"""A timm model as a backbone. timm's own code builds it from a config, and only tensors are read from its files."""

import json
import threading
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np

from twostage._runtime.arrays import Floats, Images
from twostage.backbones.backbone import Backbone
from twostage.backbones.batches import full_batches
from twostage.backbones.presets import own_backbone
from twostage.backbones.weights import HUB, file_digest, from_hub, weights_file
from twostage.errors import TwostageError
from twostage.formats.embedder import Origin

try:
    import timm
    import torch
except ImportError as error:
    raise TwostageError("a timm backbone needs timm and PyTorch. Install twostage with its `timm` extra.") from error

_WEIGHTS = "model.safetensors", "pytorch_model.bin"
_NOT_ARCHITECTURE = {"checkpoint_path", "pretrained", "pretrained_cfg", "pretrained_cfg_overlay", "num_classes"}
"""Arguments of `create_model` that say which weights to load. A config has no say in that."""
_CPU_BATCH = 4
"""oneDNN rearranges the weights at every call, which is a quarter of ResNet-18's time for one image."""
_FIX = "Check the name and the connection. A gated model needs `hf auth login`. Or name a folder that holds its files."


def _in_folder(folder: Path) -> tuple[Path, Path, str]:
    weights = next((folder / name for name in _WEIGHTS if (folder / name).is_file()), None)
    if not weights or not (folder / "config.json").is_file():
        raise TwostageError(f"{folder} must be a folder with config.json, and {' or '.join(_WEIGHTS)}.")
    return folder / "config.json", weights, str(weights.parent.resolve() / weights.name)


def _on_hub(name: str) -> tuple[Path, Path, str]:
    repository, _, revision = name.partition("@")
    config = from_hub(repository, "config.json", revision or None, _FIX)
    revision = config.parent.name  # The client keeps each file in a folder that is named after its commit.
    try:
        weights = from_hub(repository, _WEIGHTS[0], revision, _FIX)
    except TwostageError:
        weights = from_hub(repository, _WEIGHTS[1], revision, _FIX)
    return config, weights, f"{HUB}{repository}@{revision}/{weights.name}"


def _files(name: str) -> tuple[Path, Path, str]:
    """Return a model's config and weights, and where the weights can be found again."""
    source, _, rest = name.partition(":")
    if source in ("hf-hub", "hf_hub"):
        return _on_hub(rest)
    folder = Path(rest if source == "local-dir" else name).expanduser()
    if source == "local-dir" or (name and folder.exists()) or name.startswith((".", "/", "~")):
        return _in_folder(folder)
    if "/" in name:
        return _on_hub(name)
    published = None
    with suppress(RuntimeError):  # timm knows the architecture, but not the tag.
        published = timm.get_pretrained_cfg(name.lower())
    if not published or not published.hf_hub_id:
        raise TwostageError(f'timm has no weights called "{name}". `timm.list_pretrained()` gives their names.')
    return _on_hub(published.hf_hub_id)


def _origin(path: Path, location: str) -> Origin:
    try:
        config = json.loads(path.read_bytes())
        architecture, data = config["architecture"], config.get("pretrained_cfg", config)
        arguments = {key: value for key, value in config.get("model_args", {}).items() if key not in _NOT_ARCHITECTURE}
        channels, height, width = data["input_size"]
        scaling = {key: [float(value) for value in data[key]] for key in ("mean", "std")}
    except (ValueError, KeyError, TypeError, AttributeError) as error:
        raise TwostageError(
            f"{path} is not a timm config, which gives an `architecture` and the `input_size`, `mean` and `std`. "
            "For another kind of model, run it yourself and use `twostage import-features`."
        ) from error
    if not timm.is_model(architecture):
        raise TwostageError(f'timm {timm.__version__} has no architecture "{architecture}", and no other code is run.')
    if channels != 3 or height != width:
        raise TwostageError(f"{path} gives the input_size {data['input_size']}; a backbone takes square RGB images.")
    if config.get("global_pool"):
        arguments.setdefault("global_pool", config["global_pool"])
    stored = {"architecture": architecture, "model_args": arguments, **scaling}
    return Origin(kind="timm", location=location, size=height, config=stored)


def _model(origin: Origin, weights: Path) -> Any:
    """Return the model without its classifier. Every other weight must be in the file, and the file holds no more."""
    architecture, arguments = origin.config["architecture"], origin.config["model_args"]
    try:
        state = timm.models.load_state_dict(str(weights), weights_only=True)
        # With the classifier's weights taken out, timm can load strictly: it would else leave missing ones random.
        heads = timm.get_pretrained_cfg_value(architecture, "classifier") or ()
        heads = [heads] if isinstance(heads, str) else heads
        state = {key: value for key, value in state.items() if key.rpartition(".")[0] not in heads}
        source = {"state_dict": state, "num_classes": 0, "input_size": (3, origin.size, origin.size)}
        model = timm.create_model(architecture, True, pretrained_cfg_overlay=source, num_classes=0, **arguments)
    except Exception as error:  # Unpickling, safetensors and each architecture raise their own kinds.
        cause = " ".join(str(error).split())[:300]
        raise TwostageError(f"{weights} does not fit its config's {architecture} and model_args: {cause}") from error
    return model.eval()


def timm_backbone(name: str) -> Backbone:
    """Return the record of one of timm's own models, or of one in its format on the hub or in a folder."""
    config, weights, location = _files(name)
    origin = _origin(config, location)
    with torch.inference_mode():
        width = _features(_model(origin, weights), torch.zeros(1, 3, origin.size, origin.size)).shape[1]
    shown = name if location.startswith(HUB) else Path(location).parent.name
    return own_backbone(f"timm:{shown}", origin, file_digest(weights), width)


def _features(model: Any, images: Any) -> Any:
    """Return the model's pooled features. One that is set not to pool gives the mean over its positions."""
    features = model(images).float()
    if features.ndim == 4 and getattr(model, "output_fmt", "NCHW") == "NCHW":
        features = features.movedim(1, -1)
    return features.reshape(len(features), -1, features.shape[-1]).mean(1)


def torch_gpu() -> str | None:
    """Return the name of the card that PyTorch would use."""
    return torch.cuda.get_device_name() if torch.cuda.is_available() else None


class TimmNetwork:
    """Turns pixels into features: on the GPU in batches of `gpu_batch`, or else in fours on the caller's core."""

    def __init__(self, backbone: Backbone, gpu_batch: int = 0) -> None:
        assert backbone.origin
        self._device, self._batch, self._turn = "cuda" if gpu_batch else "cpu", gpu_batch, threading.Lock()
        model = _model(backbone.origin, weights_file(backbone))
        self._model = model.to(self._device, memory_format=torch.channels_last)
        scaling = backbone.preprocessing.mean, backbone.preprocessing.deviation
        self._mean, self._deviation = 255 * torch.tensor(scaling, device=self._device)

    def _run(self, pixels: Images) -> Any:
        images = torch.from_numpy(np.array(pixels)).to(self._device)
        return _features(self._model, ((images - self._mean) / self._deviation).permute(0, 3, 1, 2))

    @torch.inference_mode()
    def __call__(self, pixels: Images) -> Floats:
        if not self._batch:
            threads = torch.get_num_threads()
            torch.set_num_threads(1)
            try:
                features = torch.cat([self._run(batch) for batch in full_batches(pixels, _CPU_BATCH)])
                return features.numpy()[: len(pixels)]
            finally:
                torch.set_num_threads(threads)
        half = torch.bfloat16 if torch.cuda.is_bf16_supported(including_emulation=False) else torch.float16
        with self._turn, torch.autocast("cuda", half):
            features = torch.cat([self._run(batch) for batch in full_batches(pixels, self._batch)])
        return features.cpu().numpy()[: len(pixels)]
