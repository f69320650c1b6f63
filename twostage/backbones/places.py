"""A backbone's features at each place of an image, before they are pooled.

The converted network computes them on its way. Naming those tensors as further outputs takes no second conversion,
so TensorFlow is not loaded, and a pass costs what it costs in `embed`.
"""

import math
import threading
from typing import Any

import numpy as np

from twostage._runtime.arrays import Floats, Pixels
from twostage.backbones.backbone import Backbone
from twostage.backbones.litert import LiteRT, converted_path
from twostage.backbones.runtime import muted
from twostage.errors import TwostageError


def _with_unpooled_outputs(backbone: Backbone) -> bytes:
    """Return the converted network with, after its features, the tensor from which each part of them was pooled."""
    import flatbuffers
    from ai_edge_litert import schema_py_generated as schema

    content = converted_path(backbone).read_bytes()
    network = schema.ModelT.InitFromPackedBuf(content, 0)
    graph = network.subgraphs[0]
    made_by = {int(output): operation for operation in graph.operators for output in operation.outputs}
    features = int(graph.outputs[0])
    last = made_by[features]
    is_joined = network.operatorCodes[last.opcodeIndex].builtinCode == schema.BuiltinOperator.CONCATENATION
    sources = [int(made_by[int(part)].inputs[0]) for part in (last.inputs if is_joined else [features])]
    shapes = [graph.tensors[source].shape for source in sources]
    if min(map(len, shapes)) < 3 or sum(shape[-1] for shape in shapes) != backbone.width:
        raise TwostageError(f"the features of {backbone.name} are not pooled over the image, so they have no places.")
    graph.outputs = [features, *sources]
    builder = flatbuffers.Builder(len(content) + 2**20)
    builder.Finish(network.Pack(builder), b"TFL3")
    return bytes(builder.Output())


def _square(unpooled: Floats) -> Floats:
    """Return (side, side, channels) from a feature map, or from tokens. A class token comes first, and is dropped."""
    places = unpooled.reshape(-1, unpooled.shape[-1])
    side = math.isqrt(len(places))
    return places[-(side**2) :].reshape(side, side, -1)


def _coarser(grid: Floats, side: int) -> Floats:
    """Return the mean of a square grid within each of side × side cells."""
    starts = np.arange(side) * len(grid) // side
    sizes = np.diff(starts, append=len(grid)).astype(np.float32)
    return np.add.reduceat(np.add.reduceat(grid, starts, axis=0), starts, axis=1) / np.outer(sizes, sizes)[..., None]


class PlaceReader:
    """Turns an image into its features and their values by place. Each thread gets an interpreter of its own."""

    def __init__(self, backbone: Backbone) -> None:
        LiteRT(backbone)  # It converts the network on first use, and refuses a damaged one.
        self._content, self._own = _with_unpooled_outputs(backbone), threading.local()

    def _interpreter(self) -> Any:
        from ai_edge_litert.interpreter import Interpreter

        if not hasattr(self._own, "interpreter"):
            with muted():
                self._own.interpreter = Interpreter(model_content=self._content, num_threads=1)
                self._own.interpreter.allocate_tensors()
        return self._own.interpreter

    def __call__(self, pixels: Pixels) -> tuple[Floats, Floats]:
        """Return (width,) features, and (side, side, width) values on the grid of the coarsest layer among them.

        A class token has no places of its own. The patch tokens of its layer stand for it.
        """
        interpreter = self._interpreter()
        interpreter.set_tensor(interpreter.get_input_details()[0]["index"], pixels[None])
        interpreter.invoke()
        features, *unpooled = (interpreter.get_tensor(output["index"]) for output in interpreter.get_output_details())
        grids = list(map(_square, unpooled))
        side = min(map(len, grids))
        return features[0], np.concatenate([_coarser(grid, side) for grid in grids], axis=-1)
