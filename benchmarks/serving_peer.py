"""The usual hand-made server: FastAPI around sentence-transformers and a linear head."""

import sys

import pandas as pd
import uvicorn
from fastapi import FastAPI
from harness import MINILM
from pydantic import BaseModel
from sentence_transformers import SentenceTransformer
from sklearn.linear_model import LogisticRegression


class Request(BaseModel):
    texts: list[str]


def main(train: str, port: str) -> None:
    few = pd.read_csv(train).groupby("label").head(5)  # its rows do not change its speed
    encoder = SentenceTransformer(MINILM)
    head = LogisticRegression().fit(encoder.encode(list(few.a)), few.label)
    app = FastAPI()

    @app.get("/health")
    def health() -> dict:
        return {}

    @app.post("/predict")
    def predict(request: Request) -> dict:
        rows = head.predict_proba(encoder.encode(request.texts, show_progress_bar=False)).tolist()
        return {"predictions": [dict(zip(head.classes_, row, strict=True)) for row in rows]}

    uvicorn.run(app, port=int(port), access_log=False, log_level="error")


if __name__ == "__main__":
    main(*sys.argv[1:])
