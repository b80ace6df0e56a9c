"""Write the encoder's ONNX graph: BERT's layers with no weights in them.

The judge fills the weights in from the encoder's own safetensors file, so it needs no torch.
"""

from pathlib import Path

import numpy as np
import onnx
from onnx import TensorProto, helper
from safetensors.numpy import load_file

from pytest_llmsafety.judges.builtin import GRAPH_FILE
from pytest_llmsafety.judges.builtin.encoder import WIDTH, fetch

LAYERS = 12
HEADS = 12
POOLED_LAYERS = (9, 12)
EPSILON = 1e-12
FUSED = "com.microsoft"


class Graph:
    def __init__(self) -> None:
        self.nodes: list[onnx.NodeProto] = []

    def op(self, kind: str, *inputs: str, domain: str = "", **attributes: object) -> str:
        output = f"t{len(self.nodes)}"
        self.nodes.append(helper.make_node(kind, inputs, [output], domain=domain, **attributes))
        return output

    def project(self, states: str, name: str) -> str:
        return self.op("MatMul", states, self.op("Transpose", f"{name}.weight"))

    def add_and_normalise(self, update: str, states: str, name: str) -> str:
        weights = f"{name}.LayerNorm.weight", f"{name}.LayerNorm.bias", f"{name}.dense.bias"
        update = self.project(update, f"{name}.dense")
        return self.op(
            "SkipLayerNormalization", update, states, *weights, domain=FUSED, epsilon=EPSILON
        )

    def layer(self, states: str, name: str) -> str:
        parts = [f"{name}.attention.self.{part}" for part in ("query", "key", "value")]
        bias = self.op("Concat", *(f"{part}.bias" for part in parts), axis=0)
        projected = [self.project(states, part) for part in parts]
        attended = self.op("MultiHeadAttention", *projected, bias, domain=FUSED, num_heads=HEADS)
        states = self.add_and_normalise(attended, states, f"{name}.attention.output")
        wide = self.project(states, f"{name}.intermediate.dense")
        wide = self.op("BiasGelu", wide, f"{name}.intermediate.dense.bias", domain=FUSED)
        return self.add_and_normalise(wide, states, f"{name}.output")


def placeholder(name: str, weight: np.ndarray) -> TensorProto:
    tensor = TensorProto(name=name, dims=weight.shape, data_type=TensorProto.FLOAT)
    tensor.data_location = TensorProto.EXTERNAL
    tensor.external_data.add(key="location", value="model.safetensors")
    return tensor


def write_graph(path: Path) -> None:
    graph = Graph()
    norm = "embeddings.LayerNorm.weight", "embeddings.LayerNorm.bias"
    states = graph.op("LayerNormalization", "embedded", *norm, epsilon=EPSILON)
    pooled = []
    for index in range(LAYERS):
        states = graph.layer(states, f"encoder.layer.{index}")
        if index + 1 in POOLED_LAYERS:
            pooled.append(graph.op("ReduceMean", states, axes=[1], keepdims=0))

    used = {name for node in graph.nodes for name in node.input}
    weights = load_file(fetch("model.safetensors"))
    body = helper.make_graph(
        graph.nodes,
        "encoder",
        [helper.make_tensor_value_info("embedded", TensorProto.FLOAT, ["rows", "tokens", WIDTH])],
        [helper.make_tensor_value_info(n, TensorProto.FLOAT, ["rows", WIDTH]) for n in pooled],
        [placeholder(name, weights[name]) for name in sorted(used & weights.keys())],
    )
    opsets = [helper.make_opsetid("", 17), helper.make_opsetid(FUSED, 1)]
    model = helper.make_model(body, opset_imports=opsets, ir_version=8)
    path.write_bytes(model.SerializeToString())


if __name__ == "__main__":
    write_graph(GRAPH_FILE)
