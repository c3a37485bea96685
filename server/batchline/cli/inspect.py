"""`batchline inspect`."""

import json
from dataclasses import asdict
from typing import Any

from batchline.cli.flags import AsJson, ModelPath, Overrides, with_options
from batchline.options import ModelOptions
from batchline.telemetry.logs import one_line
from batchline_protos.errors import SetupError


@with_options(options=ModelOptions)
def inspect(path: ModelPath, options: Overrides, as_json: AsJson = False) -> None:
    """Show a model's signature and operators, whether it runs here, and whether it batches."""
    from batchline.models.loading import describe_model, load_model
    from batchline.repository.layout import find_model

    source = find_model(path, options)
    description = describe_model(source)
    report: dict[str, Any] = {"name": source.name, **(description.details if description else {})}
    try:
        loaded = load_model(source, cores=1)
    except SetupError as refusal:
        if description is None:
            raise
        signature = description.signature
        report["runs here"] = f"no: {refusal}"
    else:
        loaded.worker.close()
        facts = loaded.facts
        signature = facts.signature
        report |= {
            "platform": facts.platform,
            **facts.details,
            "runs here": f"yes, on {facts.placement.summary}",
        }
        report["batching"] = asdict(facts.verdict) if as_json else facts.verdict

    if as_json:
        print(
            json.dumps(
                {label.replace(" ", "_"): value for label, value in report.items()} | asdict(signature),
                indent=2,
            )
        )
        return
    lines = list(report.items())
    for role, specs in (("output", signature.outputs), ("input", signature.inputs)):
        for spec in reversed(specs):
            scaling = "" if spec.fix_point is None else f", fix point {spec.fix_point}"
            optional = ", optional" if spec.optional else ""
            lines.insert(1, (role, f"{spec.name}  {spec.datatype_text} {spec.shape_text}{scaling}{optional}"))
    for label, text in lines:
        print(f"{label:12} {one_line(str(text))}")
