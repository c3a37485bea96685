"""Finds a classifier's labels, and how its output becomes scores."""

from collections.abc import Callable, Sequence
from math import prod

from batchline.models.source import ModelSource
from batchline.repository.files import read_labels
from batchline.tasks.settings_files import SettingsFiles
from batchline_protos.errors import SetupError
from batchline_protos.signature import TensorSpec
from batchline_workers.tasks.labels import Activation, LabelsWriter


def labels_writer(source: ModelSource, files: SettingsFiles, output: TensorSpec) -> LabelsWriter:
    """`output` has one value for each class in each row. Raises SetupError."""
    labels, origin = find_labels(source, files, output.name)
    sizes = output.wire_shape[1:] if output.shape else [-1]
    if labels and -1 not in sizes and len(labels) != prod(sizes):
        raise SetupError(
            f"{origin} has {len(labels)} labels, but output {output.name!r} has {prod(sizes)} scores; "
            "give one label for each, in order"
        )
    activation = find_activation(source, files, output.name)
    if activation is None and prod(sizes) > 1 and source.path.suffix.lower() == ".onnx":
        from batchline_workers.onnx.endings import gives_logits

        # Left to the writer, logits that happen to sum to 1 would pass for probabilities.
        activation = "softmax" if gives_logits(source.path, output.name) else None
    return LabelsWriter(output, labels, activation)


def find_labels(source: ModelSource, files: SettingsFiles, output: str) -> tuple[Sequence[str], str]:
    """With where they came from. Those that the owner wrote beat those that came with an export."""
    if output in source.declared.labels:
        return source.declared.labels[output], "its label_filename"
    if file := files.find("labels.txt"):
        if not (labels := read_labels(file)):
            raise SetupError("labels.txt is empty; give one label on each line, or remove it")
        return labels, "labels.txt"
    by_index = files.table("config.json").get("id2label") or {}
    try:
        return [str(by_index[str(index)]) for index in range(len(by_index))], "id2label in config.json"
    except (KeyError, TypeError):
        raise SetupError("id2label in config.json must have a label for each index from 0") from None


def find_activation(
    source: ModelSource,
    files: SettingsFiles,
    output: str,
    saved: Callable[[], Activation | None] = lambda: None,
) -> Activation | None:
    """`saved` reads the one that a library has named, which beats what the kind of problem implies."""
    if source.options.activation:
        return source.options.activation
    if source.path.suffix.lower() == ".onnx":
        from batchline_workers.onnx.endings import gives_probabilities

        if gives_probabilities(source.path, output):
            return "none"
    by_problem: dict[str, Activation] = {"multi_label_classification": "sigmoid", "regression": "none"}
    return saved() or by_problem.get(str(files.table("config.json").get("problem_type")))
