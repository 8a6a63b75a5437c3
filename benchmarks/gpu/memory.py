"""Out of memory, encoding and training continue in smaller passes, and other work stops with a message."""

import gc
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

import torch
from torch.utils._python_dispatch import TorchDispatchMode
from transformers import AutoConfig, AutoModelForCausalLM

from embedpipe.encoder.checkpoint import Checkpoint
from embedpipe.encoder.dispatch import GpuDispatcher
from embedpipe.encoder.engine import Encoder
from embedpipe.errors import InputError
from embedpipe.reporting import Reporter
from embedpipe.toolbox.generation import Writer
from embedpipe.toolbox.strategies import Strategy
from embedpipe.training.schedule import Schedule
from gpu import samples
from gpu.learning import make_trainer

MEGABYTE = 2**20
_MATRIX_PRODUCTS = (torch.ops.aten.addmm.default, torch.ops.aten.linear.default)


def check(device: torch.device, work: Path, figures: dict) -> None:
    if device.type == "cuda":
        shape = samples.MINILM
        encoding_bytes = 150 * MEGABYTE
        training_bytes = 600 * MEGABYTE
    else:
        shape = samples.SMALL
        encoding_bytes = MEGABYTE
        training_bytes = MEGABYTE
    no_dropout = {"hidden_dropout_prob": 0, "attention_probs_dropout_prob": 0}
    folder = samples.make_encoder(work / "encoder", shape, **no_dropout)
    checkpoint = Checkpoint(folder)
    texts = samples.texts("long", 128, shape)
    spec = checkpoint.spec(precision="fp32")
    with memory_limit(device, 1000):
        figures["loading"] = memory_error(lambda: Encoder(checkpoint, spec, device))

    encoder = Encoder(checkpoint, spec, device)
    tokens = encoder.tokenize(texts)
    expected = encoder.encode(tokens)
    dispatcher = GpuDispatcher(len(tokens.ids))
    encoder._dispatch = dispatcher
    with memory_limit(device, encoding_bytes):
        figures["encoding error"] = samples.relative_error(encoder.encode(tokens), expected)
    figures["tokens in a batch"] = dispatcher.max_tokens
    assert dispatcher.max_tokens < len(tokens.ids) and figures["encoding error"] < 1e-4
    del encoder

    rows = [(text, row % len(samples.TOPICS)) for row, text in enumerate(texts)]
    schedule = Schedule(epochs=1, batch_size=64, seed=0)
    trainer = make_trainer(folder, rows, rows, "fp32", device, schedule)
    limited_trainer = make_trainer(folder, rows, rows, "fp32", device, schedule)
    (expected,) = trainer.train(work / "state", Reporter(), lambda *_: None)
    with memory_limit(device, training_bytes):
        (record,) = limited_trainer.train(work / "state", Reporter(), lambda *_: None)
    figures["tokens in a training pass"] = limited_trainer.tokens_per_pass
    figures["training loss error"] = abs(record["loss"] / expected["loss"] - 1)
    assert limited_trainer.tokens_per_pass < trainer.tokens_per_pass and figures["training loss error"] < 1e-2
    del trainer, limited_trainer

    config = AutoConfig.for_model("gpt2", vocab_size=checkpoint.config["vocab_size"], n_layer=1)
    AutoModelForCausalLM.from_config(config).save_pretrained(folder)  # beside the encoder's tokenizer
    if device.type == "cuda":
        with memory_limit(device, 1000):
            figures["loading a language model"] = memory_error(lambda: Writer(folder, "gpt2", device))
    writer = Writer(folder, "gpt2", device)
    with memory_limit(device, 1000):
        figures["generating"] = memory_error(lambda: writer.write(texts, Strategy("greedy", 1), 5, seed=0))


def memory_error(work: Callable[[], object]) -> str:
    """Run work that must run out of memory, and return the first sentence of its error."""
    try:
        work()
    except InputError as error:
        assert "--device cpu" in str(error), error
        return str(error).partition(".")[0]
    raise AssertionError("It did not run out of memory.")


@contextmanager
def memory_limit(device: torch.device, max_bytes: int) -> Iterator[None]:
    """Leave only `max_bytes` free on the GPU. On a CPU, simulate this by refusing larger matrix products."""
    if device.type == "cpu":
        with _SimulatedMemoryLimit(max_bytes):
            yield
        return
    gc.collect()
    torch.cuda.empty_cache()
    index = torch.cuda.current_device()
    total = torch.cuda.get_device_properties(index).total_memory
    allowed = torch.cuda.memory_reserved(index) + max_bytes
    torch.cuda.set_per_process_memory_fraction(allowed / total, index)
    try:
        yield
    finally:
        torch.cuda.set_per_process_memory_fraction(1.0, index)


class _SimulatedMemoryLimit(TorchDispatchMode):
    def __init__(self, max_bytes: int) -> None:
        super().__init__()
        self._max_bytes = max_bytes

    def __torch_dispatch__(
        self, function: Callable, types: object, args: tuple = (), kwargs: dict | None = None
    ):
        result = function(*args, **kwargs or {})
        if function in _MATRIX_PRODUCTS and result.numel() * result.itemsize > self._max_bytes:
            raise torch.OutOfMemoryError
        return result
