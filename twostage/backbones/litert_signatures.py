"""Giving a .tflite file further outputs, without changing those that a plain interpreter lists."""

from collections.abc import Sequence
from copy import copy
from typing import Any

import flatbuffers
from ai_edge_litert import schema_py_generated as schema


def _tensor_maps(names: Sequence[str], tensors: Sequence[int]) -> list[Any]:
    maps = [schema.TensorMapT() for _ in names]
    for own, name, tensor in zip(maps, names, tensors, strict=True):
        own.name, own.tensorIndex = name, int(tensor)
    return maps


def with_signature(content: bytes, key: str, outputs: Sequence[str], plain_outputs: int) -> bytes:
    """Return the network with only its first `plain_outputs`, and a signature `key` that names and gives them all.

    The signature runs a second copy of the graph, which shares the weights in the file.
    """
    model = schema.ModelT.InitFromPackedBuf(content, 0)
    whole, plain = model.subgraphs[0], copy(model.subgraphs[0])
    plain.outputs = whole.outputs[:plain_outputs]
    signature = schema.SignatureDefT()
    signature.signatureKey, signature.subgraphIndex = key, len(model.subgraphs)
    signature.inputs, signature.outputs = _tensor_maps(["pixels"], whole.inputs), _tensor_maps(outputs, whole.outputs)
    model.subgraphs, model.signatureDefs = [plain, *model.subgraphs[1:], whole], [signature]
    builder = flatbuffers.Builder(len(content) + 2**20)
    builder.Finish(model.Pack(builder), file_identifier=b"TFL3")
    return bytes(builder.Output())
