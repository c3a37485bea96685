"""The fixed-point format that `fix` and `float2fix` round to, and that rounding in NumPy."""

from dataclasses import dataclass

import numpy as np

from batchline_protos.datatypes import Array
from batchline_workers.xmodel.graph import Op
from batchline_workers.xmodel.lowering import fields

LOWEST, HIGHEST = -128, 127
SHIFTS = range(-63, 64)
"""Powers of two that float32 holds with room to spare."""


@dataclass(frozen=True)
class Format:
    fix_point: int
    round_mode: str
    """Ties go up with DPU_ROUND, away from zero with STD_ROUND, and to even with PY3_ROUND."""

    @classmethod
    def of(cls, op: Op) -> "Format":
        fields.integer(op, "bit_width", range(8, 9), 8)
        fields.integer(op, "if_signed", range(1, 2), True)
        mode = fields.choice(op, "round_mode", ("STD_ROUND", "DPU_ROUND", "PY3_ROUND"), "DPU_ROUND")
        return cls(fields.integer(op, "fix_point", SHIFTS, op.output.fix_point), mode)

    def quantize(self, real: Array) -> Array:
        scaled = np.nan_to_num(real).astype(np.float64) * 2.0**self.fix_point
        if self.round_mode == "STD_ROUND":
            scaled = np.trunc(scaled + np.copysign(0.5, scaled))
        elif self.round_mode == "PY3_ROUND":
            scaled = np.rint(scaled)
        return dpu_round(scaled).astype(np.int8)


def dpu_round(values: Array) -> Array:
    """Rounds ties up, and saturates."""
    return np.asarray(np.clip(np.floor(values + 0.5), LOWEST, HIGHEST))
