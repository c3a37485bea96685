"""A model's inputs and outputs, and the check of a request's tensors against them."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import TypeAlias

from batchline_protos.datatypes import DATATYPES, DTYPES, Array, DType, Tensors
from batchline_protos.errors import InvalidInputError, SetupError, shown

Dimension: TypeAlias = int | str
"""A size; -1 for any size; or a name, for any size that is the same wherever the name appears."""


@dataclass(frozen=True)
class TensorSpec:
    name: str
    datatype: str
    shape: Sequence[Dimension] | None
    """Includes the batch axis. None where even the rank is free."""
    optional: bool = False
    layout: str = ""
    """What the axes mean, as in "NHWC", where that is known."""
    fix_point: int | None = None
    """If set, the tensor may also be INT8, where q stands for q * 2 ** -fix_point."""

    def __post_init__(self) -> None:
        if self.datatype not in DTYPES:
            raise SetupError(
                f"tensor {self.name!r} has datatype {self.datatype!r}; use one of {', '.join(DTYPES)}"
            )
        if self.shape is not None:
            object.__setattr__(self, "shape", tuple(self.shape))

    @property
    def dtype(self) -> DType:
        return DTYPES[self.datatype]

    @property
    def wire_shape(self) -> list[int]:
        """The shape as metadata gives it. The protocol has no form for a free rank, so that is [-1]."""
        if self.shape is None:
            return [-1]
        return [size if isinstance(size, int) else -1 for size in self.shape]

    @property
    def shape_text(self) -> str:
        text = "any shape" if self.shape is None else f"[{', '.join(map(str, self.shape))}]"
        return f"{text} in {self.layout}" if self.layout else text

    @property
    def datatype_text(self) -> str:
        return self.datatype if self.fix_point is None else f"{self.datatype} or INT8"

    @property
    def parameters(self) -> dict[str, str | int | float]:
        """What metadata says of the tensor besides its datatype and shape."""
        scaling = (
            {} if self.fix_point is None else {"fix_point": self.fix_point, "scale": 2.0**-self.fix_point}
        )
        return {"layout": self.layout, **scaling} if self.layout else {**scaling}

    def allows(self, dtype: DType) -> bool:
        return dtype == self.dtype or (self.fix_point is not None and dtype == DTYPES["INT8"])

    def check(self, tensor: Array) -> None:
        if not self.allows(tensor.dtype):
            came = DATATYPES.get(tensor.dtype, tensor.dtype)
            raise InvalidInputError(
                f"input {self.name!r}: expected datatype {self.datatype_text}, got {came}"
            )
        if self.shape is None:
            return
        if tensor.ndim != len(self.shape):
            raise InvalidInputError(
                f"input {self.name!r}: expected shape {self.shape_text} (rank {len(self.shape)}), "
                f"got {list(tensor.shape)} (rank {tensor.ndim})"
            )
        if any(
            expected not in (-1, size) for expected, size in zip(self.wire_shape, tensor.shape, strict=True)
        ):
            is_nchw = self.layout == "NHWC" and [*tensor.shape[2:], tensor.shape[1]] == self.wire_shape[1:]
            hint = "; the model takes NHWC, and that is NCHW" if is_nchw else ""
            raise InvalidInputError(
                f"input {self.name!r}: expected shape {self.shape_text}, got {list(tensor.shape)}{hint}"
            )


@dataclass(frozen=True)
class Signature:
    inputs: tuple[TensorSpec, ...]
    outputs: tuple[TensorSpec, ...]

    @cached_property
    def required_inputs(self) -> list[TensorSpec]:
        return [spec for spec in self.inputs if not spec.optional]

    @property
    def declared_rows(self) -> set[int]:
        """The sizes that required inputs fix for axis 0."""
        return {spec.wire_shape[0] for spec in self.required_inputs if spec.shape} - {-1}

    @cached_property
    def inputs_by_name(self) -> dict[str, TensorSpec]:
        return {spec.name: spec for spec in self.inputs}

    @cached_property
    def outputs_by_name(self) -> dict[str, TensorSpec]:
        return {spec.name: spec for spec in self.outputs}

    @cached_property
    def has_bf16_output(self) -> bool:
        return any(spec.datatype == "BF16" for spec in self.outputs)

    @cached_property
    def has_bytes_output(self) -> bool:
        return any(spec.datatype == "BYTES" for spec in self.outputs)

    def has_rows(self, tensors: Tensors) -> bool:
        """Whether these checked inputs share an axis of rows. An optional input may have none."""
        return len({tensor.shape[:1] for tensor in tensors.values()}) == 1 and all(
            tensor.ndim and tensor.size and not self.inputs_by_name[name].optional
            for name, tensor in tensors.items()
        )

    def check_input_names(self, names: Iterable[str]) -> None:
        _check_names("input", names, self.inputs_by_name)

    def check_inputs(self, tensors: Tensors) -> None:
        self.check_input_names(tensors)
        named_sizes: dict[str, tuple[int, str]] = {}
        for spec in self.inputs:
            tensor = tensors.get(spec.name)
            if tensor is None:
                if spec.optional:
                    continue
                raise InvalidInputError(
                    f"input {spec.name!r} is missing: expected {spec.datatype} {spec.shape_text}, "
                    f"got only {shown(list(tensors))}"
                )
            spec.check(tensor)
            for dimension, size in zip(spec.shape or (), tensor.shape, strict=False):
                if isinstance(dimension, str):
                    expected, source = named_sizes.setdefault(dimension, (size, spec.name))
                    if size != expected:
                        raise InvalidInputError(
                            f"input {spec.name!r}: expected {dimension} to be {expected}, as in input "
                            f"{source!r}, got {size} in shape {list(tensor.shape)}"
                        )

    def check_outputs(self, names: Sequence[str]) -> None:
        _check_names("output", names, self.outputs_by_name)
        if len(set(names)) < len(names):
            raise InvalidInputError(f"expected each output to be requested once, got {shown(list(names))}")


def _check_names(role: str, names: Iterable[str], known: dict[str, TensorSpec]) -> None:
    for name in names:
        if name not in known:
            raise InvalidInputError(f"unknown {role} {shown(name)}: expected one of {shown(list(known))}")
