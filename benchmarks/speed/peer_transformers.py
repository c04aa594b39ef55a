"""transformers and ONNX Runtime as contenders, with one plain head and no memory."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import torch
import transformers
from peft import LoraConfig, inject_adapter_in_model

from absa_fl.data.document import POLARITIES
from absa_fl.model.adapters import stop_dropout
from absa_fl.model.hardware import choose_device
from benchmarks.speed.pacing import Job, Pacer

_SIZES = {"cpu": (1, 8, 16, 32, 64), "cuda": (64, 256, 1024)}
_TAGS = 7  # Outside, and the beginning and inside of an aspect of each polarity.
_TRIAL_BATCHES = 2  # Of the largest size.

Predict = Callable[[list[int], int], object]  # Rows of the examples, and a batch size.


def classifier(job: Job, **options: Any) -> tuple[Any, Any]:
    name, options = job.settings["encoder"], {"dtype": torch.float32, **options}
    model = transformers.AutoModelForSequenceClassification.from_pretrained(
        name, num_labels=len(POLARITIES), use_kernels=False, **options
    )
    return model, transformers.AutoTokenizer.from_pretrained(name)


def trainer(job: Job, pacer: Pacer) -> None:
    """Tokenised beforehand, with dynamic padding and fused AdamW. It neither logs nor saves."""
    model, tokenizer = classifier(job)
    rows = [row for batch in job.batches for row in batch]
    encoded = [
        one | {"labels": job.examples[row][3]}
        for row, one in zip(rows, _tokenised(job, tokenizer, rows), strict=True)
    ]
    _train(model, transformers.DataCollatorWithPadding(tokenizer), encoded, job, pacer)


def token_trainer(job: Job, pacer: Pacer) -> None:
    """The same for a tagger, with the frozen parts and adapters of the job's settings."""
    settings, name = job.settings, job.settings["encoder"]
    tokenizer = transformers.AutoTokenizer.from_pretrained(name)
    model = transformers.AutoModelForTokenClassification.from_pretrained(
        name, num_labels=_TAGS, use_kernels=False, dtype=torch.float32
    )
    encoder = model.base_model
    encoder.get_input_embeddings().requires_grad_(False)
    if rank := settings["rank"]:
        upper = [*range(settings["frozen_layers"], encoder.config.num_hidden_layers)]
        linear = ["query", "key", "value", "dense"]
        adapters = LoraConfig(
            r=rank, lora_alpha=2 * rank, target_modules=linear, layers_to_transform=upper
        )
        for path, weight in inject_adapter_in_model(adapters, encoder).named_parameters():
            weight.requires_grad = "lora_B" in path  # Secure mode's A is frozen too.
        stop_dropout(encoder, settings["frozen_layers"])
    texts = [job.examples[row][0] for batch in job.batches for row in batch]
    encoded = [
        {"input_ids": tokens, "labels": [token % _TAGS for token in tokens]}  # Any take as long.
        for tokens in tokenizer(texts, **_truncation(job))["input_ids"]
    ]
    _train(model, transformers.DataCollatorForTokenClassification(tokenizer), encoded, job, pacer)


def pipeline(job: Job, pacer: Pacer) -> None:
    model, tokenizer = classifier(job, dtype=_dtype(job))
    classify = transformers.pipeline(
        "text-classification", model, tokenizer=tokenizer, device=_device(job), top_k=None
    )

    def predict(rows: list[int], size: int) -> object:
        pairs: Any = [{"text": job.examples[i][0], "text_pair": job.examples[i][1]} for i in rows]
        return classify(pairs, batch_size=size, **_truncation(job))

    _at_its_best(predict, job, pacer)


def sorted_loop(job: Job, pacer: Pacer) -> None:
    model, tokenizer = classifier(job, dtype=_dtype(job))
    model.to(device := _device(job)).eval()

    @torch.inference_mode()
    def run(batch: dict[str, Any]) -> Any:
        tensors = {name: torch.from_numpy(array).to(device) for name, array in batch.items()}
        return model(**tensors).logits.float().cpu().numpy()

    _at_its_best(partial(_by_length, job, tokenizer, run), job, pacer)


def onnx_runtime(job: Job, pacer: Pacer, int8: bool = False) -> None:
    """With its own fusions for BERT, sorted by length."""
    import onnxruntime
    from onnxruntime.quantization import quantize_dynamic
    from onnxruntime.transformers.optimizer import optimize_model

    model, tokenizer = classifier(job, attn_implementation="eager")
    example = dict(tokenizer.pad(_tokenised(job, tokenizer, [0, 1, 2]), return_tensors="pt"))
    axes = {name: {0: "batch", 1: "tokens"} for name in example}
    torch.onnx.export(
        model.eval(), (), "plain.onnx", kwargs=example, dynamic_shapes=axes, verbose=False
    )
    del model
    optimize_model("plain.onnx", "bert").save_model_to_file(file := "fused.onnx")
    if int8:
        floats = {"DefaultTensorType": 1}
        quantize_dynamic(file, file := "int8.onnx", per_channel=True, extra_options=floats)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = torch.get_num_threads()
    session = onnxruntime.InferenceSession(file, options, providers=["CPUExecutionProvider"])
    types = {one.name: np.int32 if "32" in one.type else np.int64 for one in session.get_inputs()}

    def run(batch: dict[str, Any]) -> Any:
        return session.run(None, {name: batch[name].astype(types[name]) for name in types})[0]

    _at_its_best(partial(_by_length, job, tokenizer, run), job, pacer)


onnx_runtime_int8 = partial(onnx_runtime, int8=True)


def _train(model: Any, collator: Any, encoded: Any, job: Job, pacer: Pacer) -> None:
    settings = job.settings
    arguments = transformers.TrainingArguments(
        output_dir="trainer",
        per_device_train_batch_size=len(job.batches[0]),
        learning_rate=settings["learning_rate"],
        weight_decay=settings["weight_decay"],
        optim="adamw_torch_fused",
        bf16=settings["precision"] == "bf16",
        use_cpu=_device(job).type == "cpu",
        train_sampling_strategy="sequential",  # The job has the order.
        save_strategy="no",
        logging_strategy="no",
        logging_nan_inf_filter=False,
        report_to="none",
        disable_tqdm=True,
    )
    loop = transformers.Trainer(model, arguments, collator, encoded)
    pacer.follow_the_optimizer()
    loop.train()


def _by_length(
    job: Job, tokenizer: Any, run: Callable[[dict[str, Any]], Any], rows: list[int], size: int
) -> object:
    encoded = _tokenised(job, tokenizer, rows)
    order = np.argsort([len(one["input_ids"]) for one in encoded])
    logits = np.empty((len(rows), len(POLARITIES)))
    for first in range(0, len(rows), size):
        batch = order[first : first + size]
        logits[batch] = run(dict(tokenizer.pad([encoded[i] for i in batch], return_tensors="np")))
    return torch.from_numpy(logits).softmax(dim=1)


def _at_its_best(predict: Predict, job: Job, pacer: Pacer) -> None:
    """The first turn chooses the batch size."""
    sizes = _SIZES.get(_device(job).type, _SIZES["cpu"])
    pacer.run_at_best_size(predict, sizes, trial_rows=_TRIAL_BATCHES * max(sizes))


def _tokenised(job: Job, tokenizer: Any, rows: list[int]) -> list[dict[str, Any]]:
    texts, aspects = ([job.examples[row][part] for row in rows] for part in (0, 1))
    columns = tokenizer(texts, aspects, **_truncation(job))
    return [dict(zip(columns, one, strict=True)) for one in zip(*columns.values(), strict=True)]


def _truncation(job: Job) -> dict[str, Any]:
    return {"truncation": True, "max_length": job.settings["max_length"]}


def _device(job: Job) -> torch.device:
    return choose_device(job.settings["device"])


def _dtype(job: Job) -> torch.dtype:
    return torch.bfloat16 if job.settings["precision"] == "bf16" else torch.float32
