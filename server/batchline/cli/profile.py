"""`batchline profile`."""

from pathlib import Path
from typing import Annotated, Literal

import typer

from batchline.cli.flags import AsJson, ModelPath, Overrides, chosen_format, with_options
from batchline.options import ModelOptions
from batchline_protos.errors import InvalidInputError, SetupError


@with_options(options=ModelOptions)
def profile(
    path: ModelPath,
    options: Overrides,
    given: Annotated[
        str | None, typer.Argument(metavar="INPUT", help="Its own inputs, as for `run`. Default: its sample.")
    ] = None,
    form: Annotated[
        Literal["table", "json", "trace"] | None,
        typer.Option("--format", help="Perfetto opens a trace. Default: table."),
    ] = None,
    output: Annotated[Path | None, typer.Option(metavar="FILE", help="Write here, not to stdout.")] = None,
    as_json: AsJson = False,
) -> None:
    """Show the time and bytes of each layer."""
    chosen = chosen_format(form, as_json)

    from batchline.cli.profile_table import profile_table
    from batchline.given_input import read_request
    from batchline.local import load
    from batchline_protos.codecs.profiles import encode_profile, encode_trace
    from batchline_protos.samples import sample_inputs

    with load(path, **options) as model:
        if given is not None:
            inputs = read_request(given, model.signature).inputs
        elif (sample := model.sample or sample_inputs(model.signature)) is not None:
            inputs = sample
        else:
            raise SetupError(f"no input can be made up for {path}; give one as INPUT")
        try:
            model.infer(inputs)  # A worker with no layers is timed as it serves, so it must be warm.
        except InvalidInputError as error:
            if given is None:
                raise SetupError(f"{path} refuses a made-up input; give one as INPUT ({error})") from None
            raise
        measured = model.infer(inputs, profile=True).profile
    assert measured is not None
    if chosen == "trace":
        text = encode_trace(model.name, measured).decode()
    elif chosen == "json":
        text = encode_profile(model.name, measured).decode()
    else:
        text = profile_table(model.name, measured)
    if output:
        output.write_text(f"{text}\n", encoding="utf-8")
    else:
        print(text)
