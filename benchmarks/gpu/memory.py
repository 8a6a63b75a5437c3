"""Running out of memory: encoding and training go on in smaller passes, and the rest stop with a message."""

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
_PRODUCTS = torch.ops.aten.addmm.default, torch.ops.aten.linear.default


def check(device: torch.device, work: Path, figures: dict) -> None:
    shape, room = (samples.MINILM, 150 * MEGABYTE) if device.type == "cuda" else (samples.SMALL, MEGABYTE)
    no_dropout = {"hidden_dropout_prob": 0, "attention_probs_dropout_prob": 0}
    folder = samples.make_encoder(work / "encoder", shape, **no_dropout)
    checkpoint, texts = Checkpoint(folder), samples.texts("long", 128, shape)
    spec = checkpoint.spec(precision="fp32")
    with limited(device, 1000):
        figures["loading"] = refusal(lambda: Encoder(checkpoint, spec, device))

    encoder = Encoder(checkpoint, spec, device)
    tokens = encoder.tokenize(texts)
    expected = encoder.encode(tokens)
    encoder._dispatch = dispatcher = GpuDispatcher(len(tokens.ids))
    with limited(device, room):
        figures["encoding error"] = samples.relative_error(encoder.encode(tokens), expected)
    figures["tokens in a batch"] = dispatcher.budget
    assert dispatcher.budget < len(tokens.ids) and figures["encoding error"] < 1e-4
    del encoder

    rows = [(text, row % len(samples.TOPICS)) for row, text in enumerate(texts)]
    free, tight = (make_trainer(folder, rows, rows, "fp32", device, Schedule(1, 64, 0)) for _ in range(2))
    (expected,) = free.train(work / "state", Reporter(), lambda *_: None)
    with limited(device, 4 * room if device.type == "cuda" else room):
        (record,) = tight.train(work / "state", Reporter(), lambda *_: None)
    figures["tokens in a training pass"] = tight.tokens_per_pass
    figures["training loss error"] = abs(record["loss"] / expected["loss"] - 1)
    assert tight.tokens_per_pass < free.tokens_per_pass and figures["training loss error"] < 1e-2
    del free, tight

    config = AutoConfig.for_model("gpt2", vocab_size=checkpoint.config["vocab_size"], n_layer=1)
    AutoModelForCausalLM.from_config(config).save_pretrained(folder)  # beside the encoder's tokenizer
    if device.type == "cuda":
        with limited(device, 1000):
            figures["loading a language model"] = refusal(lambda: Writer(folder, "gpt2", device))
    writer = Writer(folder, "gpt2", device)
    with limited(device, 1000):
        figures["generating"] = refusal(lambda: writer.write(texts, Strategy("greedy", 1), 5, seed=0))


def refusal(work: Callable[[], object]) -> str:
    try:
        work()
    except InputError as error:
        assert "--device cpu" in str(error), error
        return str(error).partition(".")[0]
    raise AssertionError("It did not run out of memory.")


@contextmanager
def limited(device: torch.device, room: int) -> Iterator[None]:
    """Leave `room` more bytes on the card. A CPU stands in for one by refusing a larger matrix product."""
    if device.type == "cpu":
        with _SmallTensors(room):
            yield
        return
    gc.collect()
    torch.cuda.empty_cache()
    index = torch.cuda.current_device()
    total = torch.cuda.get_device_properties(index).total_memory
    torch.cuda.set_per_process_memory_fraction((torch.cuda.memory_reserved(index) + room) / total, index)
    try:
        yield
    finally:
        torch.cuda.set_per_process_memory_fraction(1.0, index)


class _SmallTensors(TorchDispatchMode):
    def __init__(self, room: int) -> None:
        super().__init__()
        self._room = room

    def __torch_dispatch__(
        self, function: Callable, types: object, args: tuple = (), kwargs: dict | None = None
    ):
        result = function(*args, **kwargs or {})
        if function in _PRODUCTS and result.numel() * result.itemsize > self._room:
            raise torch.OutOfMemoryError
        return result
