"""The script that someone would write without this toolkit: transformers_script.py SUPPORT PHOTOS."""

import json
import sys
import time
from pathlib import Path

import numpy as np
import torch
from PIL import Image
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from transformers import AutoImageProcessor, AutoModel

MODEL = "google/siglip2-base-patch16-224"


@torch.no_grad()
def predict(support: str, photos: str) -> list[str]:
    processor, model = AutoImageProcessor.from_pretrained(MODEL), AutoModel.from_pretrained(MODEL).eval()

    def embed(files: list[Path]) -> np.ndarray:
        batches = (
            [Image.open(file).convert("RGB") for file in files[start : start + 8]]
            for start in range(0, len(files), 8)
        )
        return np.concatenate(
            [model.vision_model(**processor(batch, return_tensors="pt")).pooler_output for batch in batches]
        )

    examples = sorted(Path(support).glob("*/*"))
    classifier = make_pipeline(StandardScaler(), LogisticRegression(max_iter=1000))
    classifier.fit(embed(examples), [file.parent.name for file in examples])
    return classifier.predict(embed(sorted(Path(photos).iterdir()))).tolist()


if __name__ == "__main__":
    start = time.perf_counter()
    labels = predict(*sys.argv[1:])
    print(json.dumps({"labels": labels, "call": time.perf_counter() - start}))
