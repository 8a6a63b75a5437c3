"""`train --finetune`, then `score` on the same device and on the CPU, from the command line."""

from pathlib import Path

import pandas as pd
import torch
from harness import embedpipe

from gpu import samples

MIN_ACCURACY = 0.98
MAX_CONFIDENCE_GAP = 0.05  # between the two devices, at the 99th percentile


def check(device: torch.device, work: Path, figures: dict) -> None:
    encoder = samples.make_encoder(work / "encoder", samples.SMALL, initializer_range=0.1)
    rows = samples.write_labelled(work / "rows.csv", 2000, seed=0)
    new_rows = samples.write_labelled(work / "new.csv", 20_000, seed=1)  # several chunks
    model = work / "model"
    artifacts = ("--artifacts", work / "artifacts")
    trained = embedpipe(
        *("train", rows, "--text", "text", "--label", "label", "--encoder", encoder, "--out", model),
        *("--finetune", "--set", "encoders.main.finetune.learning_rate=2e-3", "--device", device, *artifacts),
    )
    figures["train"] = {"seconds": trained["wall"], "warnings": [w["code"] for w in trained["warnings"]]}
    scored = []
    for name in str(device), "cpu":
        out = work / "scored.parquet"
        result = embedpipe("score", model, new_rows, "--out", out, "--device", name, "--no-cache", *artifacts)
        frame = pd.read_parquet(out)
        scored.append(frame)
        figures[f"score on {name}"] = {
            "accuracy": float((frame.prediction == frame.label).mean()),
            "warnings": [warning["code"] for warning in result["warnings"]],
        }
        assert figures[f"score on {name}"]["accuracy"] >= MIN_ACCURACY
        assert "precision_fallback" not in figures[f"score on {name}"]["warnings"]
    gaps = (scored[0].confidence - scored[1].confidence).abs()
    figures["confidence gap, 99th percentile"] = float(gaps.quantile(0.99))
    assert gaps.quantile(0.99) < MAX_CONFIDENCE_GAP
