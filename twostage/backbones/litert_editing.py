"""Changing a converted network in ways that the converter does not offer."""

import re
from collections.abc import Sequence
from copy import copy
from typing import Any

import flatbuffers
import numpy as np
from ai_edge_litert import schema_py_generated as schema

from twostage._runtime.arrays import Floats

_HYBRID_VERSIONS = {schema.BuiltinOperator.CONV_2D: 5, schema.BuiltinOperator.FULLY_CONNECTED: 12}
"""The first version of each operator that takes float inputs and eight-bit weights with a scale for each channel."""


def _packed(model: Any, size: int) -> bytes:
    builder = flatbuffers.Builder(size + 2**20)
    builder.Finish(model.Pack(builder), file_identifier=b"TFL3")
    return bytes(builder.Output())


def in_eight_bits(weights: Floats) -> tuple[Floats, Floats]:
    """Return round(w / s) and s for each row of weights, where s is the row's largest magnitude over 127."""
    scales = np.maximum(np.abs(weights).max(axis=1) / 127, np.float32(1e-12))
    return np.rint(weights / scales[:, None]), scales


def _quantise(tensor: Any, buffer: Any) -> None:
    steps, scales = in_eight_bits(buffer.data.view(np.float32).reshape(tensor.shape[0], -1))
    buffer.data = steps.astype(np.int8).view(np.uint8).ravel()
    tensor.type, tensor.quantization = schema.TensorType.INT8, schema.QuantizationParametersT()
    tensor.quantization.scale, tensor.quantization.zeroPoint = scales, np.zeros(len(scales), np.int64)


def with_eight_bit_weights(content: bytes, layers: str) -> bytes:
    """Return the network with dynamic-range quantisation in the convolutions and dense layers whose names match.

    The converter's own would also round the pooling weights and an export's head.
    """
    model = schema.ModelT.InitFromPackedBuf(content, 0)
    graph = model.subgraphs[0]
    for operator in graph.operators:
        code, scopes = model.operatorCodes[operator.opcodeIndex], graph.tensors[operator.outputs[0]].name.decode()
        if code.builtinCode in _HYBRID_VERSIONS and re.search(f"/(?:{layers})", scopes):
            code.version = _HYBRID_VERSIONS[code.builtinCode]
            if code.builtinCode == schema.BuiltinOperator.FULLY_CONNECTED:
                operator.builtinOptions.asymmetricQuantizeInputs = True
            weights = graph.tensors[operator.inputs[1]]
            _quantise(weights, model.buffers[weights.buffer])
    return _packed(model, len(content))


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
    return _packed(model, len(content))
