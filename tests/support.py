"""Tiny random encoders, made-up rows, and the command line."""

import csv
import json
import random
import socket
import string
import subprocess
import sys
import time
from itertools import chain
from pathlib import Path

import numpy as np
import pyarrow.parquet as pq
import pytest
from typer.testing import CliRunner

from embedpipe.cli.app import build_app

ROOT = Path(__file__).parent.parent
STORED = ROOT / "tests" / "stored"
TOPICS = {
    "zebra": ["stripe", "herd", "hoof", "savanna"],
    "apple": ["cider", "orchard", "pie", "core"],
    "mango": ["tropic", "chutney", "lassi", "pulp"],
}
FILLERS = ["the", "a", "very", "old", "new", "big", "small", "red", "good", "bad", "query", "one", "two"]
FAMILIES = ["bert", "distilbert", "roberta", "xlm-roberta", "mpnet", "modernbert", "deberta-v2"]
FAMILY_SETTINGS = {
    "modernbert": {
        "local_attention": 16,
        "cls_token_id": 0,
        "sep_token_id": 2,
        "bos_token_id": 0,
        "eos_token_id": 2,
    },
    "deberta-v2": {  # as in DeBERTa-v3
        "relative_attention": True,
        "share_att_key": True,
        "pos_att_type": ["p2c", "c2p"],
        "position_buckets": 16,
        "norm_rel_ebd": "layer_norm",
        "position_biased_input": False,
    },
}
FAST_HEADS = "--set", "heads.forest.trees=10", "--set", "heads.boosting.trees=10", "--threads", "1"
FAST_HEADS += "--set", "heads.linear.penalty=0.1"
LINEAR_HEAD = "--set", 'tasks.label.heads=["linear"]', "--set", "heads.linear.penalty=0.1", "--threads", "1"
_APP = build_app()


def embedpipe(*arguments, code=0, stdin=None):
    """Run a command in this process. Return its JSON, or its message if it should fail."""
    result = CliRunner().invoke(_APP, [*map(str, arguments), "--json"], input=stdin, catch_exceptions=False)
    assert result.exit_code == code, result.stderr
    if code:
        (message,) = (line for line in result.stderr.splitlines() if line.startswith("Error: "))
        return message
    return json.loads(result.stdout)


def failed_gates(*arguments):
    """Run a command that must exit with code 3. Return its JSON, and the names of the gates that failed."""
    result = CliRunner().invoke(_APP, [*map(str, arguments), "--json"], catch_exceptions=False)
    assert result.exit_code == 3, result.stderr
    data = json.loads(result.stdout)
    return data, [gate["gate"] for gate in data["gates"] if not gate["holds"]]


def printed(*arguments):
    result = CliRunner().invoke(_APP, list(map(str, arguments)), catch_exceptions=False)
    assert result.exit_code == 0, result.stderr
    return result


def start(*arguments, before=(), program=("-m", "embedpipe"), **options):
    """Run a command in a process of its own."""
    command = [*before, sys.executable, *program, *map(str, arguments), "--json"]
    return subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True, **options)


def finish(process, code=0):
    stdout, stderr = process.communicate(timeout=300)
    assert process.returncode == code, stderr
    assert "Traceback" not in stderr, stderr
    return stderr if code else json.loads(stdout)


def wait_for(condition):
    deadline = time.monotonic() + 150
    while not (found := condition()):
        assert time.monotonic() < deadline
        time.sleep(0.02)
    return found


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as free:
        return free.getsockname()[1]


def codes(result):
    return {warning["code"] for warning in result["warnings"]}


def shared(name):
    path = ROOT.parent / "shared" / "data" / name
    if not path.exists():
        pytest.skip(f"the public data set {name} is not here")
    return path


def labelled_rows(count, seed=0):
    """Distinct texts, with labels that their words give away."""
    chance, rows = random.Random(seed), {}
    while len(rows) < count:
        label = list(TOPICS)[len(rows) % len(TOPICS)]
        words = chance.choices(TOPICS[label], k=4) + chance.choices(FILLERS, k=chance.randint(1, 4))
        rows[" ".join(chance.sample(words, len(words)))] = label
    return [list(row) for row in rows.items()]


def foreign_rows(count, seed=0):
    """Texts of no topic, with the label `other`."""
    chance = random.Random(seed)
    texts = (" ".join("".join(chance.choices(string.digits, k=3)) for _ in range(3)) for _ in range(count))
    return [[text, "other"] for text in texts]


def noisy_rows(count):
    """Each word is of the label's topic only half the time, so some texts are clear and some are not."""
    chance, rows = random.Random(0), {}
    while len(rows) < count:
        label = chance.choice(list(TOPICS))
        topics = (label if chance.random() < 0.5 else chance.choice(list(TOPICS)) for _ in range(3))
        words = [chance.choice(TOPICS[topic]) for topic in topics] + chance.choices(FILLERS, k=3)
        rows[" ".join(chance.sample(words, len(words)))] = label
    return [list(row) for row in rows.items()]


LONG = " ".join(text for text, _ in labelled_rows(47))  # about 300 tokens
TEXTS = ["", "herd", "Unseen Words, 42!", LONG, LONG + " " + LONG, *(text for text, _ in labelled_rows(20))]


def encode(folder, texts, device="cpu", **settings):
    import torch

    from embedpipe.encoder.checkpoint import Checkpoint
    from embedpipe.encoder.engine import Encoder

    checkpoint = Checkpoint(folder)
    encoder = Encoder(checkpoint, checkpoint.spec(**{"precision": "fp32"} | settings), torch.device(device))
    return encoder.encode(encoder.tokenize(texts))


def write_csv(path, header, rows, **options):
    with Path(path).open("w", newline="", encoding="utf-8") as file:
        csv.writer(file, **options).writerows([header, *rows] if header else rows)
    return Path(path)


def write_labelled(path, rows):
    return write_csv(path, ["text", "label"], rows)


def saved(frame, name="data.csv"):
    frame.to_csv(name, index=False)
    return name


def read_csv(path):
    csv.field_size_limit(2**30)
    with Path(path).open(newline="", encoding="utf-8-sig") as file:
        return list(csv.DictReader(file))


def embeddings(path):
    return np.array(pq.read_table(path)["embedding"].to_pylist(), np.float32)


def cosines(first, second):
    return (first * second).sum(1) / np.linalg.norm(first, axis=1) / np.linalg.norm(second, axis=1)


def make_target(kind, classes=0, **fields):
    from embedpipe.targets import TARGETS

    return TARGETS[kind]([str(index) for index in range(classes)], **fields)


def make_evaluation(target, metric, y, outputs, predictions=None):
    from embedpipe.evaluation.evaluation import Evaluation
    from embedpipe.targets import METRICS

    decision = target.default_decision(y)
    if predictions is None:
        predictions = target.decide(outputs, decision)
    return Evaluation(target, METRICS[metric], decision, y, outputs, predictions)


def flip_bit(path, place=0.5):
    content = bytearray(Path(path).read_bytes())
    content[int(place * (len(content) - 1))] ^= 0x10
    Path(path).write_bytes(content)


def contents(folder):
    return {path.relative_to(folder): path.read_bytes() for path in Path(folder).rglob("*") if path.is_file()}


def make_encoder(folder, family="bert", seed=0, width=32, **changes):
    import torch
    from transformers import AutoConfig, AutoModel, BertTokenizer

    characters = string.ascii_lowercase + string.digits
    words = [word for topic in TOPICS.values() for word in topic] + FILLERS
    # RoBERTa and MPNet take id 1 for padding.
    tokens = [
        "[CLS]",
        "[PAD]",
        "[SEP]",
        "[UNK]",
        "[MASK]",
        *words,
        *characters,
        *(f"##{c}" for c in characters),
    ]
    vocabulary = {token: index for index, token in enumerate(dict.fromkeys(tokens))}
    sizes = {"hidden_size": width, "num_hidden_layers": 2, "num_attention_heads": 2, "pad_token_id": 1}
    sizes["hidden_dim" if family == "distilbert" else "intermediate_size"] = 2 * width
    sizes |= {"vocab_size": len(vocabulary), "max_position_embeddings": 320, "initializer_range": 0.1}
    sizes |= FAMILY_SETTINGS.get(family, {})
    torch.manual_seed(seed)
    network = AutoModel.from_config(AutoConfig.for_model(family, **sizes | changes))
    with torch.no_grad():
        for parameter in network.parameters():
            if parameter.ndim == 1:  # biases start at zero, which would hide a lost one
                parameter += 0.1 * torch.randn_like(parameter)
            elif family == "modernbert":  # its output layers start so small that they would hide a fault
                parameter.normal_(std=network.config.initializer_range)
    network.save_pretrained(folder)
    BertTokenizer(vocab=vocabulary).save_pretrained(folder)
    return Path(folder)


def make_writer(folder, family="gpt2", chances=None):
    """A tiny random language model. With `chances`, a GPT-2 whose every next token has those."""
    import torch
    from tokenizers import Tokenizer, models, pre_tokenizers
    from transformers import AutoConfig, AutoModelForCausalLM, AutoModelForSeq2SeqLM, PreTrainedTokenizerFast

    words = (
        [f"w{number}" for number in range(len(chances))] if chances else [*FILLERS, *chain(*TOPICS.values())]
    )
    ids = {word: number for number, word in enumerate([*words, "<end>", "<unk>"])}
    tokenizer = Tokenizer(models.WordLevel(ids, "<unk>"))
    tokenizer.pre_tokenizer = pre_tokenizers.WhitespaceSplit()
    PreTrainedTokenizerFast(tokenizer_object=tokenizer, eos_token="<end>", unk_token="<unk>").save_pretrained(
        folder
    )
    common = {"vocab_size": len(ids), "eos_token_id": ids["<end>"], "bos_token_id": ids["<end>"]}
    torch.manual_seed(0)
    if family == "t5":
        sizes = {
            "d_model": 16,
            "d_kv": 8,
            "d_ff": 32,
            "num_layers": 1,
            "num_heads": 2,
            "initializer_factor": 3.0,
        }
        starts = dict.fromkeys(("decoder_start_token_id", "pad_token_id"), ids["<unk>"])
        network = AutoModelForSeq2SeqLM.from_config(AutoConfig.for_model("t5", **common, **sizes, **starts))
    else:
        sizes = {"n_embd": 16, "n_layer": 1, "n_head": 2, "n_positions": 64, "initializer_range": 0.5}
        network = AutoModelForCausalLM.from_config(AutoConfig.for_model("gpt2", **common, **sizes))
    if chances:
        with torch.no_grad():
            network.transformer.ln_f.weight.zero_()
            network.transformer.ln_f.bias.zero_()[0] = 1
            network.lm_head.weight[:, 0] = torch.tensor([*chances, 1e-20, 1e-20]).log()
    network.generation_config.repetition_penalty = 5.0  # which no strategy may pick up
    network.save_pretrained(folder)
    return Path(folder)
