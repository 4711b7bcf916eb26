"""Writing an ONNX graph as arithmetic on named tensors."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from onnx import NodeProto, TensorProto, helper, numpy_helper

FLOAT, DOUBLE, INT64, BOOL, STRING = (
    TensorProto.FLOAT,
    TensorProto.DOUBLE,
    TensorProto.INT64,
    TensorProto.BOOL,
    TensorProto.STRING,
)


class Graph:
    """Collects nodes and constants. Equal ones are made once, since a model's terms share many."""

    def __init__(self) -> None:
        self.nodes: list[NodeProto] = []
        self.constants: list[TensorProto] = []
        self._made: dict[bytes, Tensor] = {}

    def op(self, kind: str, *inputs: Any, domain: str | None = None, **attributes: Any) -> Tensor:
        """The first output of a node. An input that is no `Tensor` becomes a constant."""
        names = [(i if isinstance(i, Tensor) else self.constant(i)).name for i in inputs]
        node = helper.make_node(kind, names, [], domain=domain, **attributes)
        key = node.SerializeToString()
        if key not in self._made:
            name = f"{kind}{len(self.nodes)}"
            node.output.extend([name, f"{name}_indices"] if kind == "TopK" else [name])
            self.nodes.append(node)
            self._made[key] = Tensor(self, name)
        return self._made[key]

    def constant(self, value: Any) -> Tensor:
        """Integers become int64 and floats float64, though float32 is stored as it is."""
        array = np.asarray(value)
        if array.dtype.kind in "iuU":
            array = array.astype(object if array.dtype.kind == "U" else np.int64)
        stored = numpy_helper.from_array(array)
        key = stored.SerializeToString()
        if key not in self._made:
            stored.name = f"constant{len(self.constants)}"
            self.constants.append(stored)
            self._made[key] = Tensor(self, stored.name)
        return self._made[key].cast(DOUBLE) if array.dtype == np.float32 else self._made[key]

    def join(self, parts: Sequence[Tensor], axis: int) -> Tensor:
        return parts[0] if len(parts) == 1 else self.op("Concat", *parts, axis=axis)

    def output(self, name: str, value: Tensor, kind: int, shape: Sequence[Any]) -> Any:
        self.nodes.append(helper.make_node("Identity", [value.name], [name]))
        return helper.make_tensor_value_info(name, kind, shape)


@dataclass(frozen=True)
class Tensor:
    """A value in a graph. Its methods work as NumPy's do, but reductions keep their axis."""

    graph: Graph
    name: str

    def op(self, kind: str, *others: Any, **attributes: Any) -> Tensor:
        return self.graph.op(kind, self, *others, **attributes)

    def __add__(self, other: Any) -> Tensor:
        return self.op("Add", other)

    def __sub__(self, other: Any) -> Tensor:
        return self.op("Sub", other)

    def __mul__(self, other: Any) -> Tensor:
        return self.op("Mul", other)

    def __truediv__(self, other: Any) -> Tensor:
        return self.op("Div", other)

    def __matmul__(self, other: Any) -> Tensor:
        """Fold a constant factor into the matrix: onnxruntime would round it to float32."""
        return self.op("MatMul", other)

    def __gt__(self, other: Any) -> Tensor:
        return self.op("Greater", other)

    def __lt__(self, other: Any) -> Tensor:
        return self.op("Less", other)

    def cast(self, kind: int) -> Tensor:
        return self.op("Cast", to=kind)

    def take(self, indices: Any, axis: int) -> Tensor:
        return self.op("Gather", indices, axis=axis)

    def transpose(self, *order: int) -> Tensor:
        return self.op("Transpose", perm=order or (1, 0))

    def sum(self, axis: int = -1) -> Tensor:
        return self.op("ReduceSum", [axis])

    def max(self, axis: int = -1) -> Tensor:
        return self.op("ReduceMax", [axis])

    def sqrt(self) -> Tensor:
        return self.op("Sqrt")

    def log(self) -> Tensor:
        return self.op("Log")

    def clip(self, low: Any, high: Any) -> Tensor:
        return self.op("Max", low).op("Min", high)

    def choose(self, if_true: Any, if_false: Any) -> Tensor:
        return self.op("Where", if_true, if_false)

    def over(self, divisor: Tensor) -> Tensor:
        """Divided by ``divisor`` where that is positive, and else left as it is."""
        return self / (divisor > 0.0).choose(divisor, 1.0)

    # onnxruntime has these two in float32 only.

    def cos(self) -> Tensor:
        return (self + np.pi / 2).op("Sin")

    def arcsinh(self) -> Tensor:
        return self.op("Sign") * (self.op("Abs") + (self * self + 1.0).sqrt()).log()
