"""What running a model on made-up inputs shows about it."""

import threading
from collections import Counter
from dataclasses import replace

import numpy as np
import onnxruntime

from batchline_protos.datatypes import Array, Tensors
from batchline_protos.errors import SetupError
from batchline_protos.samples import sample_inputs
from batchline_protos.signature import Signature, TensorSpec
from batchline_workers.onnx.session import Session, plain_message

# Text and sequence models take the first; image models may need room for their strides.
_SAMPLE_SIZES = (8, 64, 224)
# Made-up values may keep a loop in the graph going for ever.
_MAX_SECONDS = 10


def working_sample(session: Session, signature: Signature, given: Tensors | None) -> Tensors | None:
    if given is not None:
        try:
            signature.check_inputs(given)
            session.run(given, list(signature.outputs_by_name))
        except Exception as error:
            raise SetupError(f"it refuses the inputs in --sample: {plain_message(error)}") from None
        return given
    samples = (sample_inputs(signature, size) for size in _SAMPLE_SIZES)
    return next(
        (sample for sample in samples if sample is not None and _runs(session, sample, signature)), None
    )


def without_needless_names(session: Session, signature: Signature, sample: Tensors) -> Signature:
    """Exporters give one name, such as "batch", to axes that need not be equal. Frees those that aren't."""
    required = signature.required_inputs
    uses = Counter(
        dimension for spec in required for dimension in spec.shape or () if isinstance(dimension, str)
    )

    def stretched(spec: TensorSpec, name: str, extra: int) -> Array:
        shape = sample[spec.name].shape
        growth = [extra * (dimension == name) for dimension in spec.shape or shape]
        return np.resize(sample[spec.name], [size + more for size, more in zip(shape, growth, strict=True)])

    def is_free(own: TensorSpec, name: str) -> bool:
        # Neither size is 1, which would broadcast.
        inputs = {spec.name: stretched(spec, name, 2 if spec is own else 1) for spec in required}
        return _runs(session, inputs, signature)

    def freed(spec: TensorSpec) -> TensorSpec:
        if spec.optional or not spec.shape:
            return spec
        shared = {dimension for dimension in spec.shape if isinstance(dimension, str) and uses[dimension] > 1}
        free = {name for name in shared if is_free(spec, name)}
        return replace(spec, shape=[-1 if dimension in free else dimension for dimension in spec.shape])

    return Signature(tuple(map(freed, signature.inputs)), signature.outputs)


def _runs(session: Session, inputs: Tensors, signature: Signature) -> bool:
    options = onnxruntime.RunOptions()
    deadline = threading.Timer(_MAX_SECONDS, setattr, (options, "terminate", True))
    deadline.daemon = True
    deadline.start()
    try:
        session.run(inputs, list(signature.outputs_by_name), options)
    except Exception:
        return False
    finally:
        deadline.cancel()
    return True
