"""Run by a Python that has torch, transformers and Pillow: FOLDER PHOTO...

Exports ResNet-50 into the folder, with what transformers' own pipeline says of each photo."""

import json
import shutil
import sys
from pathlib import Path

import torch
import transformers
from huggingface_hub import hf_hub_download

REPOSITORY = "microsoft/resnet-50"

folder, *photos = sys.argv[1:]
classify = transformers.pipeline("image-classification", REPOSITORY, device="cpu")
for name in ("config.json", "preprocessor_config.json"):
    shutil.copy(hf_hub_download(REPOSITORY, name), folder)
torch.onnx.export(
    classify.model,
    (torch.rand(2, 3, 224, 224),),
    f"{folder}/model.onnx",
    input_names=["pixel_values"],
    output_names=["logits"],
    dynamic_axes={"pixel_values": {0: "rows"}, "logits": {0: "rows"}},
    dynamo=False,
)
Path(folder, "expected.json").write_text(json.dumps({photo: classify(photo) for photo in photos}))
