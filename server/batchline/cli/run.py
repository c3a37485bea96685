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
            help="An .npz file keyed by input name, an .npy file, a picture's file or a text.",
        ),
    ],
    options: Overrides,
    output: Annotated[Path | None, typer.Option(metavar="OUT.npz", help="Save the outputs here.")] = None,
    top_k: Annotated[int | None, typer.Option(min=1, help="How many labels to give. Default: 5.")] = None,
    truncate: Annotated[bool, typer.Option("--truncate", help="Cut a text that is too long.")] = False,
    text_pair: Annotated[
        str | None, typer.Option(help="The second text, for a model that scores pairs.")
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Run one inference, with no server."""
    import numpy as np

    from batchline.local import load
    from batchline.tasks.answers import encode_predictions
    from batchline.tensor_files import is_item, read_inputs, read_item, write_outputs
    from batchline_protos.codecs.rest_reply import encode_reply
    from batchline_protos.datatypes import DATATYPES

    parameters = ({"top_k": top_k} if top_k else {}) | ({"truncate": True} if truncate else {})
    with load(path, **options) as model:
        task = model.task if is_item(given, model.signature) else None
        inputs = read_item(given, task.takes) if task else read_inputs(given, model.signature)
        if text_pair is not None:
            inputs |= read_item(text_pair, "text_pair")
        reply = model.infer(inputs, (), **parameters)
    if output:
        write_outputs(output, reply.outputs)
    if as_json and task:
        print(encode_predictions(model.name, model.version, task.gives, reply, 1).decode())
        return
    if task and task.gives == "labels":
        for label, score in zip(reply["label"][0], reply["score"][0], strict=True):
            print(f"{score:.4f}  {one_line(label.decode())}")
        print(f"on {reply.device}")
        return
    if as_json:
        print(encode_reply(model.name, model.version, "", reply, frozenset())[0].decode())
        return
    for name, tensor in reply.outputs.items():
        print(f"{one_line(name)}  {DATATYPES[tensor.dtype]} {list(tensor.shape)}  on {reply.device}")
        if not output:
            print(np.array2string(tensor, threshold=200))
