"""What counts as a change to a model."""

import pytest

from batchline.models.stamps import stamp_of


@pytest.mark.parametrize(
    ("written", "counts"),
    [("net[1].onnx.data", True), ("net[1].onnx_data", True), ("b.onnx.data", False)],
)
def test_a_lone_files_external_weights_are_part_of_it(tmp_path, written, counts):
    (model := tmp_path / "net[1].onnx").touch()
    (tmp_path / written).write_text("old")
    before = stamp_of(model)
    (tmp_path / written).write_text("newer")
    assert (stamp_of(model) != before) is counts
