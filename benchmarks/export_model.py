"""Make a folder that perdure can load from a model that is published only as safetensors.

`python -m benchmarks.export_model OWNER/NAME FOLDER` needs torch, transformers, onnx and onnxruntime alone.
"""

import os
import sys
from pathlib import Path

os.environ["ORT_DISABLE_TELEMETRY"] = "1"

import torch
import transformers
from huggingface_hub import snapshot_download
from onnxruntime.quantization import quantize_dynamic

INPUTS = ["input_ids", "attention_mask", "token_type_ids"]


class FirstOutput(torch.nn.Module):
    def __init__(self, model: torch.nn.Module) -> None:
        super().__init__()
        self.model = model

    def forward(self, *inputs: torch.Tensor) -> torch.Tensor:
        return self.model(**dict(zip(INPUTS, inputs, strict=True)))[0]


def export(name: str, folder: Path) -> None:
    snapshot_download(name, local_dir=folder, allow_patterns=["*.json", "model.safetensors"])
    is_reranker = "Classification" in transformers.AutoConfig.from_pretrained(folder).architectures[0]
    kind = transformers.AutoModelForSequenceClassification if is_reranker else transformers.AutoModel
    ids = torch.ones(2, 8, dtype=torch.long)
    torch.onnx.export(
        FirstOutput(kind.from_pretrained(folder, attn_implementation="eager")).eval(),
        (ids, ids.triu(), ids * 0),  # A mask with nothing hidden would be left out of the graph.
        folder / "model.onnx",
        input_names=INPUTS,
        output_names=["logits" if is_reranker else "last_hidden_state"],
        dynamic_axes={one: {0: "texts", 1: "tokens"} for one in INPUTS},
        opset_version=17,
        dynamo=False,
    )
    # With all 8 bits, sums overflow on processors that lack VNNI.
    quantize_dynamic(
        folder / "model.onnx", folder / "model_quantized.onnx", per_channel=True, reduce_range=True
    )
    (folder / "model.onnx").unlink()
    (folder / "model.safetensors").unlink()


if __name__ == "__main__":
    export(sys.argv[1], Path(sys.argv[2]))
