"""`batchline inspect`."""

import json
from dataclasses import asdict

from batchline.cli.flags import AsJson, ModelPath, Overrides, with_options
from batchline.options import ModelOptions
from batchline.telemetry.logs import one_line


@with_options(options=ModelOptions)
def inspect(path: ModelPath, options: Overrides, as_json: AsJson = False) -> None:
    """Show a model's signature and operators, and whether it batches."""
    from batchline.models.loading import load_model
    from batchline.models.source import find_model

    loaded = load_model(find_model(path, options), cores=1)
    loaded.worker.close()
    facts = loaded.facts
    heading = {"name": loaded.source.name, "platform": facts.platform}
    if as_json:
        print(
            json.dumps(
                heading | asdict(facts.signature) | {"batching": asdict(facts.verdict), **facts.details},
                indent=2,
            )
        )
        return
    tensors = [
        (role, f"{spec.name}  {spec.datatype} {spec.shape_text}{'  optional' if spec.optional else ''}")
        for role, specs in (("input", facts.signature.inputs), ("output", facts.signature.outputs))
        for spec in specs
    ]
    for label, text in [*heading.items(), *tensors, ("batching", str(facts.verdict)), *facts.details.items()]:
        print(f"{label:10} {one_line(text)}")
