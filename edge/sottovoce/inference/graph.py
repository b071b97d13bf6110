"""Builds LiteRT files whose time axis has any length, from built-in operators and from other such files."""

from dataclasses import dataclass
from typing import Any

import flatbuffers
import numpy as np
from ai_edge_litert import schema_py_generated as schema
from ai_edge_litert.interpreter import Interpreter, OpResolverType
from numpy.typing import NDArray

Array = NDArray[Any]
_TENSOR_TYPES = {
    "float32": schema.TensorType.FLOAT32,
    "int32": schema.TensorType.INT32,
    "int8": schema.TensorType.INT8,
}


@dataclass(frozen=True)
class Tensor:
    index: int


def read_widths(model: bytes) -> tuple[int, int]:
    """Returns the last dimension of the input and of the output of `model`, without running it."""
    subgraph = schema.Model.GetRootAs(model).Subgraphs(0)
    model_input, model_output = subgraph.Tensors(subgraph.Inputs(0)), subgraph.Tensors(subgraph.Outputs(0))
    return int(model_input.ShapeAsNumpy()[-1]), int(model_output.ShapeAsNumpy()[-1])


class GraphBuilder:
    """A graph with one input of shape (time, `width`). LiteRT infers the other shapes when the input is resized.

    `rows` is the length of the time axis that is stored in the file. The graph must be valid at that length.
    """

    def __init__(self, width: int, rows: int = 4) -> None:
        self._buffers = [schema.BufferT()]
        self._tensors: list[Any] = []
        self._operators: list[Any] = []
        self._operator_codes: list[int] = []
        self.input = self._add_tensor(shape=[rows, width], shapeSignature=[-1, width])

    def _add_tensor(self, **fields: Any) -> Tensor:
        self._tensors.append(schema.TensorT(name=str(len(self._tensors)), **fields))
        return Tensor(len(self._tensors) - 1)

    def _add_constant(self, values: Any, **fields: Any) -> Tensor:
        array = np.asarray(values)
        if array.dtype != np.int8:
            array = array.astype(np.int32 if array.dtype.kind == "i" else np.float32)
        self._buffers.append(schema.BufferT(data=np.frombuffer(array.tobytes(), np.uint8)))
        tensor_type = _TENSOR_TYPES[array.dtype.name]
        return self._add_tensor(shape=list(array.shape), type=tensor_type, buffer=len(self._buffers) - 1, **fields)

    def _register_operator_code(self, code: int) -> int:
        """Returns the index of `code` in the file's table of operator codes."""
        if code not in self._operator_codes:
            self._operator_codes.append(code)
        return self._operator_codes.index(code)

    def add_operator(self, name: str, *inputs: Any, options: str = "", **fields: Any) -> Tensor:
        """Adds the operator `name` of LiteRT's schema. An input that is not a `Tensor` becomes a constant.

        `options` names the schema's options table, without the suffix "Options", and `fields` fill it.
        """
        code_index = self._register_operator_code(getattr(schema.BuiltinOperator, name))
        indices = [(value if isinstance(value, Tensor) else self._add_constant(value)).index for value in inputs]
        output = self._add_tensor(shape=[])
        operator = schema.OperatorT(opcodeIndex=code_index, inputs=indices, outputs=[output.index])
        if options:
            operator.builtinOptionsType = getattr(schema.BuiltinOptions, f"{options}Options")
            operator.builtinOptions = getattr(schema, f"{options}OptionsT")(**fields)
        self._operators.append(operator)
        return output

    def inline_model(self, model: bytes, x: Tensor) -> Tensor:
        """Adds the operators of `model`, which this class serialised, with `x` as their input."""
        source = schema.ModelT.InitFromPackedBuf(model)
        (subgraph,) = source.subgraphs
        indices = {subgraph.inputs[0]: x.index}
        for index, tensor in enumerate(subgraph.tensors):
            if index not in indices:
                self._buffers.append(source.buffers[tensor.buffer])
                tensor.buffer, indices[index] = len(self._buffers) - 1, len(self._tensors)
                self._tensors.append(tensor)
        for operator in subgraph.operators:
            operator.opcodeIndex = self._register_operator_code(source.operatorCodes[operator.opcodeIndex].builtinCode)
            operator.inputs = [indices[index] for index in operator.inputs]
            operator.outputs = [indices[index] for index in operator.outputs]
            self._operators.append(operator)
        return Tensor(indices[subgraph.outputs[0]])

    def add(self, left: Tensor, right: Tensor | Array) -> Tensor:
        return self.add_operator("ADD", left, right, options="Add")

    def multiply(self, left: Tensor, right: Tensor | Array) -> Tensor:
        return self.add_operator("MUL", left, right, options="Mul")

    def subtract(self, left: Tensor, right: Tensor) -> Tensor:
        return self.add_operator("SUB", left, right, options="Sub")

    def reshape(self, x: Tensor, *shape: int) -> Tensor:
        return self.add_operator("RESHAPE", x, shape)

    def concatenate(self, *parts: Tensor) -> Tensor:
        """Concatenates along the columns."""
        return self.add_operator("CONCATENATION", *parts, options="Concatenation", axis=1)

    def pad_columns(self, x: Tensor, count: int) -> Tensor:
        """Appends `count` columns of zeros."""
        return self.add_operator("PAD", x, [[0, 0], [0, count]])

    def slice_columns(self, x: Tensor, start: int, count: int) -> Tensor:
        bounds = [0, start], [0, start + count], [1, 1]
        return self.add_operator("STRIDED_SLICE", x, *bounds, options="StridedSlice", endMask=0b01)

    def slice_rows(self, x: Tensor, start: int, count: int | None = None) -> Tensor:
        """Slices to the end if `count` is None. XNNPACK fails on a dense layer after an open-ended plain SLICE."""
        bounds = [start, 0], [start + (count or 0), 0], [1, 1]
        end_mask = 0b11 if count is None else 0b10
        return self.add_operator("STRIDED_SLICE", x, *bounds, options="StridedSlice", endMask=end_mask)

    def serialise(self, output: Tensor) -> bytes:
        """Returns the LiteRT file. XNNPACK needs every tensor's rank in it, so the shapes are inferred first."""
        resolver = OpResolverType.BUILTIN_WITHOUT_DEFAULT_DELEGATES
        interpreter = Interpreter(model_content=self._pack(output), experimental_op_resolver_type=resolver)
        interpreter.allocate_tensors()
        for tensor, details in zip(self._tensors, interpreter.get_tensor_details(), strict=False):
            tensor.shape = details["shape"].tolist()
        return self._pack(output)

    def _pack(self, output: Tensor) -> bytes:
        subgraph = schema.SubGraphT(
            tensors=self._tensors, inputs=[self.input.index], outputs=[output.index], operators=self._operators
        )
        codes = [
            schema.OperatorCodeT(deprecatedBuiltinCode=min(code, 127), builtinCode=code)
            for code in self._operator_codes
        ]
        model = schema.ModelT(version=3, operatorCodes=codes, subgraphs=[subgraph], buffers=self._buffers)
        builder = flatbuffers.Builder()
        builder.Finish(model.Pack(builder), file_identifier=b"TFL3")
        return bytes(builder.Output())
