"""Building an ONNX graph in a notation that is close to NumPy's."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable
from functools import partialmethod
from typing import Any

import numpy as np

from handfm.export.spellings import TEXT_RULES

FLOAT, INT64, STRING, DOUBLE = 1, 7, 8, 11  # ONNX's numbers for these types
OPSETS = {"": 20, "ai.onnx.ml": 4}  # the first versions that can split and match text
TINY = 1e-300


class Tensor:
    """A value in a graph. An int beside it becomes an int64, and a float becomes a float64."""

    def __init__(self, graph: Graph, name: str) -> None:
        self.graph, self.name = graph, name

    def _apply(self, operator: str, *others: Any) -> Any:
        return getattr(self.graph, operator)(self, *others)

    __add__, __sub__ = partialmethod(_apply, "Add"), partialmethod(_apply, "Sub")
    __mul__, __truediv__ = partialmethod(_apply, "Mul"), partialmethod(_apply, "Div")
    __matmul__, __neg__ = partialmethod(_apply, "MatMul"), partialmethod(_apply, "Neg")
    __and__, __or__ = partialmethod(_apply, "And"), partialmethod(_apply, "Or")
    __lt__, __gt__ = partialmethod(_apply, "Less"), partialmethod(_apply, "Greater")
    __ge__, __invert__ = partialmethod(_apply, "GreaterOrEqual"), partialmethod(_apply, "Not")
    __rmul__ = __mul__

    def __rsub__(self, other: float) -> Any:
        return self.graph.Sub(other, self)

    def __getitem__(self, key: Any) -> Any:
        result, g = self, self.graph
        for axis, index in enumerate(key if isinstance(key, tuple) else [key]):
            if index is None:
                result = g.Unsqueeze(result, [axis])
            elif index != slice(None):  # any other slice is an error
                result = g.Gather(result, index, axis=axis)
        return result

    def to(self, element_type: int) -> Any:
        return self.graph.Cast(self, to=element_type)


class Graph:
    """`g.Relu(z)`, or the name of any other standard operator, adds a node."""

    def __init__(self, reserved_names: Iterable[str]) -> None:
        try:
            import onnx
        except ImportError as error:
            raise ImportError("Exporting needs the package onnx: pip install onnx.") from error
        self.onnx, self.uses = onnx, Counter(list(reserved_names))
        self.nodes: list[Any] = []
        self.constants: dict[str, Any] = {}
        self.inputs: dict[str, Any] = {}
        self.descriptions: dict[str, str] = {}

    def __getattr__(self, operator: str) -> Any:
        def node(*inputs: Any, n_outputs: int = 1, **attributes: Any) -> Any:
            given = [(x if isinstance(x, Tensor) else self.constant(x)).name for x in inputs]
            outputs = [self._unique(operator) for _ in range(n_outputs)]
            self.nodes.append(self.onnx.helper.make_node(operator, given, outputs, **attributes))
            results = [Tensor(self, name) for name in outputs]
            return results if n_outputs > 1 else results[0]

        return node

    def _unique(self, name: str) -> str:
        while self.uses[name]:
            self.uses[name] += 1
            name = f"{name} {self.uses[name]}"
        self.uses[name] = 1
        return name

    def constant(self, value: Any, name: str = "constant") -> Any:
        self.constants[name := self._unique(name)] = value
        return Tensor(self, name)

    def _proto(self, value: Any, name: str = "") -> Any:
        array = np.asarray(value)
        dtype = {"i": np.int64, "U": object}.get(array.dtype.kind, array.dtype)
        return self.onnx.numpy_helper.from_array(array.astype(dtype, copy=False), name)

    # The graph's interface.

    def input(self, name: str, element_type: int, meaning: str, *axes: int | str) -> Any:
        if not name:
            raise ValueError("A column has no name, which its input needs. Name it, and fit again.")
        declared = self._declared(name, element_type, meaning, axes)
        self.inputs[name], self.descriptions[name] = declared
        return Tensor(self, name)

    def output(self, name: str, value: Tensor, meaning: str, *axes: int) -> str:
        self.result, description = self._declared(self._unique(name), DOUBLE, meaning, axes)
        self.nodes.append(self.onnx.helper.make_node("Identity", [value.name], [self.result.name]))
        return description

    def _declared(self, name: str, element_type: int, meaning: str, axes: Any) -> tuple[Any, str]:
        shape = ["rows", *axes]
        kind = {STRING: "string", INT64: "int64", DOUBLE: "float64"}[element_type]
        proto = self.onnx.helper.make_tensor_value_info(name, element_type, shape, meaning)
        return proto, f"  {name}: {kind} [{', '.join(map(str, shape))}]. {meaning}"

    def serialized(self, title: str, metadata: dict[str, str]) -> bytes:
        """Return the file's contents, without what the output does not depend on."""
        helper, needed, nodes = self.onnx.helper, {self.result.name}, []
        for node in reversed(self.nodes):
            if needed.intersection(node.output):
                needed.update(node.input)
                nodes.append(node)
        graph = helper.make_graph(nodes[::-1], title, list(self.inputs.values()), [self.result])
        opsets = [helper.make_opsetid(*pair) for pair in OPSETS.items()]
        model = helper.make_model_gen_version(graph, opset_imports=opsets, producer_name="handfm")
        constants = self.constants.items()
        model.graph.initializer.extend(self._proto(x, n) for n, x in constants if n in needed)
        helper.set_model_props(model, metadata)
        return model.SerializeToString()

    # Refusing bad input.

    def checked(self, value: Tensor, is_valid: Any, message: str) -> Any:
        """ONNX has no assertion. But an index out of bounds is an error, which names its node.

        The value must not be text, of which ONNX Runtime's Gather would copy only the first cell.
        """
        n_invalid = self.ReduceSum(self.Not(is_valid).to(INT64), keepdims=0)
        return self.Gather(value[None], n_invalid, name=self._unique(message))

    def finite(self, x: Tensor, message: str) -> Any:
        return self.checked(x, self.Abs(x) < np.inf, message)

    def refusal(self, name: str) -> str:
        declared = self.inputs[name]
        rules = f" {TEXT_RULES}" * (declared.type.tensor_type.elem_type == STRING)
        return f"A cell breaks the rules of the input {name!r}: {declared.doc_string}{rules}"

    # Operations that take several operators, or many arguments.

    def sum(self, x: Tensor, *axes: int) -> Any:
        return self.ReduceSum(x, axes, keepdims=0)

    def count(self, flags: Tensor) -> Any:
        return self.ReduceSum(flags.to(INT64), [1])

    def swapped(self, x: Tensor) -> Any:
        """Swap the middle two of four axes. ONNX Runtime's Einsum would crash on an empty batch."""
        return self.Transpose(x, perm=[0, 2, 1, 3])

    def joined(self, parts: Iterable[Any]) -> Any:
        return self.Concat(*parts, axis=1)

    def stack(self, parts: Iterable[Tensor]) -> Any:
        return self.joined(part[:, None] for part in parts)

    def summed_repeats(self, keys: Tensor, x: Tensor) -> Any:
        """Where a row repeats a key, give its first entry the sum of the values, and others 0."""
        shape = self.Shape(x)
        code = self.Reshape(self.Unique(keys, n_outputs=3)[2], shape, allowzero=1)  # keys as ints
        row = self.Range(0, shape[0], 1)[:, None]
        _, first, which = self.Unique(row * self.Size(x) + code, n_outputs=3)  # no key spans rows
        x = self.Reshape(x, [-1])
        sums = self.ScatterElements(x * 0.0, first[which], x, reduction="add")
        return self.Reshape(sums, shape, allowzero=1)

    def lookup(self, keys: Tensor, table: dict[Any, int], default: int) -> Any:
        known = np.array(list(table), object if isinstance(next(iter(table)), str) else None)
        arrays = {"keys": known, "values": list(table.values()), "default": [default]}
        attributes = {f"{name}_tensor": self._proto(array) for name, array in arrays.items()}
        return self.LabelEncoder(keys, domain="ai.onnx.ml", **attributes)

    def matches(self, text: Tensor, pattern: str) -> Any:
        return self.RegexFullMatch(text, pattern=f"(?s){pattern}")

    def split(self, text: Tensor, mark: str, n: int) -> list[Any]:
        """Return the first n pieces of (B, 1) texts. The pieces that a text lacks are empty."""
        padded = self.StringConcat(text, mark * n)
        pieces = self.StringSplit(padded, delimiter=mark, maxsplit=n, n_outputs=2)[0]
        return [self.Reshape(pieces, [-1, n + 1])[:, [place]] for place in range(n)]
