"""Makes iris.onnx: a classifier of R. A. Fisher's iris measurements (1936), as scikit-learn ships them."""

from pathlib import Path

import numpy as np
from skl2onnx import to_onnx
from skl2onnx.common.data_types import FloatTensorType
from sklearn.datasets import load_iris
from sklearn.linear_model import LogisticRegression

iris = load_iris()
classifier = LogisticRegression(max_iter=1000).fit(
    iris.data.astype(np.float32), iris.target_names[iris.target]
)
model = to_onnx(
    classifier,
    name="iris",
    initial_types=[("measurements", FloatTensorType([None, 4]))],
    options={"zipmap": False},
)
Path(__file__).with_name("iris.onnx").write_bytes(model.SerializeToString())
