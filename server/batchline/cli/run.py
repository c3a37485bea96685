"""`batchline run`."""

from pathlib import Path
from typing import Annotated

import typer

from batchline.cli.flags import AsJson, ModelPath, Overrides, with_options
from batchline.options import ModelOptions
from batchline.telemetry.logs import one_line


@with_options(options=ModelOptions)
def run(
    path: ModelPath,
    given: Annotated[
        str,
        typer.Argument(
            metavar="INPUT",
            help="An .npz file keyed by input name; or, for a model with one input, an .npy file or a text.",
        ),
    ],
    options: Overrides,
    output: Annotated[Path | None, typer.Option(metavar="OUT.npz", help="Save the outputs here.")] = None,
    as_json: AsJson = False,
) -> None:
    """Run one inference, with no server."""
    import numpy as np

    from batchline.local import load
    from batchline.tensor_files import read_inputs, write_outputs
    from batchline_protos.codecs.rest_reply import encode_reply
    from batchline_protos.datatypes import DATATYPES

    with load(path, **options) as model:
        reply = model.infer(read_inputs(given, model.signature))
    if output:
        write_outputs(output, reply.outputs)
    if as_json:
        print(encode_reply(model.name, model.version, "", reply, frozenset())[0].decode())
        return
    for name, tensor in reply.outputs.items():
        print(f"{one_line(name)}  {DATATYPES[tensor.dtype]} {list(tensor.shape)}  on {reply.device}")
        if not output:
            print(np.array2string(tensor, threshold=200))
