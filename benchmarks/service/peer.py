"""A plain FastAPI handler around transformers' pipelines, with the trained model's encoder.

One pipeline tags the aspects, with the model's own tagger, and another judges each of them. They
read a review sentence by sentence, which is their faster way, and find no opinions.
"""

from pathlib import Path
from typing import Any

import safetensors.torch
import transformers
import typer
import uvicorn
from fastapi import FastAPI
from pydantic import BaseModel

from absa_fl.config.manifest import ENCODER, HEAD, model_folder
from absa_fl.data.sentences import sentence_spans
from absa_fl.model.hardware import choose_device
from benchmarks.service.client import LOOPBACK
from benchmarks.speed.pacing import Job
from benchmarks.speed.peer_transformers import classifier

_BATCH = 8  # Of one request's sentences or aspects.


class Texts(BaseModel):
    texts: list[str]


class Pipelines:
    def __init__(self, folder: Path) -> None:
        judge, tokenizer = classifier(Job({"encoder": str(folder / ENCODER)}, [], []))
        tokenizer.model_max_length = judge.config.max_position_embeddings - 2
        tagger = transformers.AutoModelForTokenClassification.from_pretrained(
            folder / ENCODER, id2label={0: "O", 1: "B-ASP", 2: "I-ASP"}, use_kernels=False
        )
        stored = safetensors.torch.load_file(folder / HEAD)
        tagger.classifier.weight.data = stored["span_heads.aspect_tags.weight"]
        tagger.classifier.bias.data = stored["span_heads.aspect_tags.bias"]
        shared: dict[str, Any] = {"tokenizer": tokenizer, "device": choose_device("auto")}
        self._find: Any = transformers.pipeline(
            "token-classification", tagger, aggregation_strategy="first", stride=16, **shared
        )
        self._judge: Any = transformers.pipeline("text-classification", judge, top_k=None, **shared)

    def extract(self, text: str) -> dict[str, object]:
        sentences = [text[start:end] for start, end in sentence_spans(text)]
        tagged = zip(sentences, self._find(sentences, batch_size=_BATCH), strict=True)
        pairs = [
            {"text": sentence, "text_pair": sentence[term["start"] : term["end"]]}
            for sentence, terms in tagged
            for term in terms
        ]
        scores = self._judge(pairs, batch_size=_BATCH, truncation=True) if pairs else []
        aspects = [
            {"aspect": pair["text_pair"], "scores": shares}
            for pair, shares in zip(pairs, scores, strict=True)
        ]
        return {"text": text, "aspects": aspects}


def main(model: Path, port: int = 8000, threads: bool = False) -> None:
    """With `threads` the handler is a `def`, which FastAPI runs on a pool of threads."""
    transformers.logging.set_verbosity_error()
    pipelines, app = Pipelines(model_folder(model)), FastAPI(docs_url=None, redoc_url=None)

    def on_a_thread(body: Texts) -> dict[str, object]:
        return {"results": [pipelines.extract(text) for text in body.texts]}

    async def on_the_loop(body: Texts) -> dict[str, object]:
        return on_a_thread(body)

    app.post("/extract")(on_a_thread if threads else on_the_loop)
    uvicorn.run(app, host=LOOPBACK, port=port, log_level="warning", timeout_keep_alive=600)


if __name__ == "__main__":
    typer.run(main)
