"""`batchline run`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, cast

import typer

from batchline.cli.flags import AsJson, ModelPath, Overrides, with_options
from batchline.options import ModelOptions
from batchline.telemetry.logs import one_line

if TYPE_CHECKING:
    from batchline_protos.messages import Reply


@with_options(options=ModelOptions)
def run(
    path: ModelPath,
    given: Annotated[
        str,
        typer.Argument(
            metavar="INPUT",
            help="An .npz file keyed by input name, an .npy file, a .json request, a picture or a text.",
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

    from batchline.given_input import is_item, read_item, read_request
    from batchline.local import load
    from batchline.tasks.answers import encode_predictions
    from batchline.tensor_files import write_outputs
    from batchline_protos.codecs.rest_reply import encode_reply
    from batchline_protos.messages import Request

    with load(path, **options) as model:
        task = model.task if is_item(given) else None
        if task:
            request = Request({task.takes: np.array([read_item(given, task.takes)], object)})
        else:
            request = read_request(given, model.signature)
        if text_pair is not None:
            request.inputs["text_pair"] = np.array([read_item(text_pair, "text")], object)
        flags = ({"top_k": top_k} if top_k else {}) | ({"truncate": True} if truncate else {})
        reply = model.infer(request.inputs, request.outputs, **{**request.parameters, **flags})
    if output:
        write_outputs(output, reply.outputs)
    if as_json and task:
        print(encode_predictions(model.name, model.version, task.gives, reply, 1).decode())
    elif as_json:
        print(encode_reply(model.name, model.version, "", reply, frozenset())[0].decode())
    elif task and task.gives == "labels":
        _print_labels(reply)
    else:
        _print_tensors(reply, with_values=not output)


def _print_labels(reply: "Reply") -> None:
    for label, score in zip(reply["label"][0], reply["score"][0], strict=True):
        print(f"{score:.4f}  {one_line(label.decode())}")
    print(f"on {reply.device}")


def _print_tensors(reply: "Reply", *, with_values: bool) -> None:
    import numpy as np

    from batchline_protos.datatypes import DATATYPES

    def as_text(item: object) -> str:
        return repr(cast(bytes, item).decode(errors="backslashreplace"))

    for name, tensor in reply.outputs.items():
        print(f"{one_line(name)}  {DATATYPES[tensor.dtype]} {list(tensor.shape)}  on {reply.device}")
        if with_values:
            print(np.array2string(tensor, threshold=200, formatter={"object": as_text}))
