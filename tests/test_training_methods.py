"""The settings of the training loop, and the heads that it trains."""

import json
import os
import subprocess
import sys
from collections import Counter
from pathlib import Path

import numpy as np
import pytest
import torch
from support import (
    FAMILIES,
    TEXTS,
    TOPICS,
    embedpipe,
    finish,
    labelled_rows,
    make_encoder,
    printed,
    read_csv,
    start,
    write_csv,
)

from embedpipe.encoder import padded
from embedpipe.encoder.batches import Batch
from embedpipe.encoder.checkpoint import Checkpoint
from embedpipe.encoder.tokens import Tokens
from embedpipe.pipeline.arrays import Labels, load_texts
from embedpipe.training.backbone import Backbone
from embedpipe.training.dropout import Dropout
from embedpipe.training.loop import Optimization, Trainer
from embedpipe.training.objective import Examples
from embedpipe.training.readers import CachedRows, CacheReader
from embedpipe.training.schedule import Schedule
from embedpipe.training.supervised import CrossEntropy, HeadShape, SquaredError, ranking_loss
from embedpipe.training.unlabelled import MaskedTokens, sentence_pairs

QUICK = 'learning_rate = 0.003\nbatch_size = 8\nprecision = "fp32"\n'
TASKS = {
    "topic": 'train = "data.csv"\ntext = "text"\nlabel = "label"\n',
    "same": 'train = "pairs.csv"\npair = ["a", "b"]\nlabel = "same"\n',
    "score": 'train = "pairs.csv"\npair = ["a", "b"]\nlabel = "score"\n',
    "first": 'train = "pairs.csv"\npair = ["a", "b"]\nlabel = "first"\n',
    "both": 'train = "pairs.csv"\npair = ["a", "b"]\nlabel = "both"\n',  # it takes both texts to tell
}


@pytest.fixture
def run(data, encoder):
    """Run a pipeline of some of TASKS. `rest` goes on from the encoder's table."""
    rows = labelled_rows(120)
    pairs = [
        [a, b, x == y, 1 + 3.5 * (x == y), x, x + y]
        for gap in (1, 3)
        for (a, x), (b, y) in zip(rows, rows[gap:], strict=False)
    ]
    write_csv("pairs.csv", ["a", "b", "same", "score", "first", "both"], pairs)

    def run(tasks, rest, *options, code=0):
        tables = "".join(f"[tasks.{task}]\n{TASKS[task]}" for task in tasks)
        Path("p.toml").write_text(f'{tables}[encoders.main]\nmodel = "{encoder}"\nprecision = "fp32"\n{rest}')
        return embedpipe("run", "p.toml", "--out", "model", "--threads", "1", *options, code=code)

    return run


def scores(result):
    return [next(iter(task["metrics"].values())) for task in result["tasks"].values()]


def epochs(stage, name="main"):
    (path,) = Path("artifacts", stage, name).glob("*/training/epochs.json")
    return json.loads(path.read_text())["epochs"]


def backbone(folder):
    checkpoint = Checkpoint(folder)
    return Backbone(checkpoint, checkpoint.spec(precision="fp32"))


@pytest.mark.parametrize("family", FAMILIES)
def test_the_padding_free_pass_has_the_gradients_of_transformers(family):
    network = backbone(make_encoder(Path(family), family)).eval()
    batch = Batch.pack(network.tokenize(TEXTS), torch.device("cpu"))
    gradients = []
    for states_of in network.token_states, lambda batch: padded.token_states(network.model, batch):
        network.zero_grad()
        states_of(batch).sin().sum().backward()
        gradients.append({n: p.grad.clone() for n, p in network.named_parameters() if p.grad is not None})
    torch.testing.assert_close(*gradients, atol=2e-3, rtol=1e-3)


def test_dropout_drops_its_share_and_keeps_the_mean():
    torch.manual_seed(0)
    ids, lengths = np.arange(999, dtype=np.int32), np.array([333] * 3)
    dropout = Dropout(Batch.pack(Tokens(ids, ids, lengths, lengths < 0), torch.device("cpu")))
    values = dropout.on_states(torch.ones(999, 101), 0.3)
    assert not torch.equal(values[:333], values[333:666])
    assert not torch.equal(values, dropout.on_states(torch.ones(999, 101), 0.3))
    assert (values == 0).float().mean().item() == pytest.approx(0.3, abs=0.005)
    assert values.mean().item() == pytest.approx(1, abs=0.01)


@pytest.mark.slow
def test_mlp_heads_train_from_the_cache_on_each_kind_of_task(run):
    run(["topic", "same", "score"], "[heads.linear]")
    result = run(["topic", "same", "score"], "[heads.mlp]\nhidden = 32\nepochs = 30")
    assert result["encoded"] == 0
    assert min(scores(result)) > 0.75
    embedpipe("score", "model", "pairs.csv", "--task", "score", "--out", "out.csv")
    assert all(1 <= float(row["prediction"]) <= 4.5 for row in read_csv("out.csv"))


def cached_task(classes, shape):
    features = np.random.default_rng(0).normal(3, 2, (64, 5)).astype(np.float32)
    targets = np.arange(64.0) % classes if classes else features[:, 0] * 10.0
    rows = Examples([CachedRows(features, np.arange(64))], targets, np.ones(64)).split(np.zeros(64, bool))
    torch.manual_seed(0)
    arguments = "task", rows, CacheReader(features, standardize=True), shape
    return features, CrossEntropy(*arguments, classes) if classes else SquaredError(*arguments)


@pytest.mark.parametrize("classes", [0, 2, 3])
@pytest.mark.parametrize("shape", [HeadShape(0, 0, "xavier"), HeadShape(8, 0.3, "kaiming")])
def test_a_stored_head_predicts_what_the_trained_one_did(classes, shape):
    features, task = cached_task(classes, shape)
    stored, (_, predictions) = task.stored_head().predict(features), task.eval()(None, task.fit)
    if classes:
        assert stored.argmax(1).tolist() == predictions.long().tolist()
    else:
        expected = predictions.detach().numpy() * task.span + task.lowest
        np.testing.assert_allclose(stored[:, 0], expected, atol=1e-3)


def test_two_accumulated_batches_equal_one_of_twice_the_size():
    def weights_after(step):
        _, task = cached_task(3, HeadShape(8, 0, "uniform"))
        trainer = Trainer(None, [task], Schedule(1, 8, 0), Optimization(0.1, 0, "none"), torch.device("cpu"))
        for _ in range(3):
            trainer.step([("task", rows) for rows in step], 1.0)
        return task.state_dict()

    torch.testing.assert_close(
        weights_after([np.arange(16)]), weights_after([np.arange(8), np.arange(8, 16)])
    )


@pytest.mark.parametrize("clip_norm", [1e-3, "none"])
def test_a_loss_weight_scales_the_gradient_whether_or_not_it_is_clipped(clip_norm):
    def moment(weight):
        _, task = cached_task(3, HeadShape(8, 0, "uniform"))
        settings = Optimization(0.1, 0, clip_norm, loss_weights={"task": weight})
        trainer = Trainer(None, [task], Schedule(1, 8, 0), settings, torch.device("cpu"))
        trainer.step([("task", np.arange(16))], 1.0)
        return trainer.state.optimizer.state[task.head[0].weight]["exp_avg"]

    torch.testing.assert_close(moment(25), 25 * moment(1), rtol=1e-3, atol=1e-9)


@pytest.mark.parametrize("head", ["linear", "forest", "boosting", "mlp", "finetuned"])
def test_class_weights_make_every_head_favour_the_rare_class(run, head):
    # The texts say nothing of the label, so a head can only follow the classes' weights.
    texts = [text for text, _ in labelled_rows(400)]
    write_csv(
        "data.csv", ["text", "label"], [[t, "rare" if n % 10 == 0 else "usual"] for n, t in enumerate(texts)]
    )
    write_csv("new.csv", ["text"], [[text] for text, _ in labelled_rows(100, seed=5)])
    keys = {
        "forest": "trees = 20\nmax_depth = 2",
        "mlp": "epochs = 3\nbatch_size = 8\nlearning_rate = 0.01\nhidden = 4",
        "finetuned": f"[encoders.main.finetune]\n{QUICK}epochs = 1",
    }.get(head, "")
    chances = []
    for weights in "none", "balanced":
        run(["topic"], f"[heads.{head}]\n{keys}", "--set", f"tasks.topic.class_weights={weights}")
        embedpipe("score", "model", "new.csv", "--out", "out.csv")
        chances.append(np.mean([float(row["proba_rare"]) for row in read_csv("out.csv")]))
    assert chances[1] > chances[0] + 0.1


LENGTHS = {"small": np.ones(100, np.int64), "large": np.ones(10_000, np.int64)}


def batches_of(history=(), **settings):
    steps = Schedule(**{"epochs": 5, "batch_size": 10, "seed": 0} | settings).steps(LENGTHS, history)
    return {name: [rows for step in steps for task, rows in step if task == name] for name in LENGTHS}


def history_of(*losses):
    return [{"losses": dict(zip(LENGTHS, pair, strict=True))} for pair in losses]


@pytest.mark.parametrize(
    ("sampling", "epoch", "odds"),
    [("proportional", 0, 100), ("equal", 0, 1), ("annealed", 0, 100), ("annealed", 4, 100**0.2)],
)
def test_tasks_are_sampled_at_the_stated_odds(sampling, epoch, odds):
    small, large = batches_of(history_of(*[(1, 1)] * epoch), sampling=sampling).values()
    assert len(large) / len(small) == pytest.approx(odds, rel=0.01)


def test_the_task_whose_loss_rose_most_gets_larger_batches():
    batches = batches_of(history_of((1.0, 1.0), (1.1, 1.3)), dynamic="batch_size")
    assert [max(map(len, some)) for some in batches.values()] == [10, 15]


def test_batches_stop_growing_at_eight_times_their_size():
    batches = batches_of(history_of(*[(1.0, 1.0 + n) for n in range(40)]), dynamic="batch_size")
    assert [sum(map(len, some)) for some in batches.values()] == [100, 80_000]


def test_a_small_loss_that_halves_has_improved_more_than_a_large_one_that_barely_moves():
    batches = batches_of(history_of((0.04, 1.5), (0.02, 1.4)), dynamic="batch_size")
    assert [max(map(len, some)) for some in batches.values()] == [10, 15]


def test_heads_under_a_dynamic_schedule_each_keep_their_own_best_epoch(run):
    run(["topic", "score"], '[heads.mlp]\ndynamic = "rows"\nepochs = 6\nhidden = 8\nlearning_rate = 0.2')
    (path,) = Path("artifacts/fit/mlp").glob("*/training/epochs.json")
    record = json.loads(path.read_text())
    first, *_, last = (sum(epoch["rows"].values()) for epoch in record["epochs"])
    assert last > first
    for task, kept in zip(["topic", "score"], record["best_epochs"], strict=True):
        tuning = [epoch["tuning"][task]["score"] for epoch in record["epochs"]]
        assert tuning[kept - 1] == max(tuning)


def test_the_task_that_improved_least_gets_more_of_its_rows():
    def rows(*losses):
        return [
            set(np.concatenate(some)) for some in batches_of(history_of(*losses), dynamic="rows").values()
        ]

    first, later = rows(), rows((1.0, 1.0), (0.9, 0.5))
    assert (list(map(len, first)), list(map(len, later))) == ([10, 1000], [15, 1000])
    assert first[0] < later[0]


def test_tasks_train_together_and_their_heads_ship(run):
    keys = 'sampling = "annealed"\nhidden = 16\ninit = "uniform"\nloss_weights = {score = 4}\nepochs = 4'
    result = run(["topic", "same", "score"], f"[encoders.main.finetune]\n{QUICK}{keys}\n[heads.finetuned]")
    assert min(scores(result)) > 0.85
    steps = [json.loads(line) for line in Path("model/training.jsonl").read_text().splitlines()]
    assert [step["step"] for step in steps if "learning_rate" in step] == list(
        range(1, steps[-1]["step"] + 1)
    )
    assert {"topic/tuning_accuracy", "score/tuning_pearson"} < set(steps[-1])


@pytest.mark.parametrize("keys", ['pair = "cosine"', 'pair = ["concat", "absdiff"]'])
@pytest.mark.slow
def test_each_way_of_training_on_pairs_learns(run, keys):
    assert scores(run(["score"], f"[encoders.main.finetune]\n{QUICK}{keys}\n[heads.finetuned]"))[0] > 0.8


def test_the_ranking_loss_punishes_only_pairs_in_the_wrong_order():
    u, v = torch.tensor([[1.0, 0], [1, 0]]), torch.tensor([[1.0, 0], [0, 1]])  # cosines of 1 and 0
    losses = [ranking_loss(u, v, torch.tensor(targets)).item() for targets in ([1.0, 0], [0, 1.0], [1, 1.0])]
    assert losses == pytest.approx([0, 20, 0], abs=1e-6)


def test_a_head_on_a_cosine_finds_its_scale_at_any_learning_rate(run):
    rest = f'[encoders.main.finetune.first]\n{QUICK}tasks = "topic"\n[heads.finetuned]\n[heads.linear]\n'
    rest += '[features]\npair = "cosine"\n[encoders.main.finetune]\nlearning_rate = 1e-9\nepochs = 1\n'
    tasks = run(["topic", "same", "score"], f'{rest}pair = "cosine"')["tasks"]
    assert tasks["same"]["heads"]["finetuned"]["accuracy"] > 0.9
    errors = {head: metrics["rmse"] for head, metrics in tasks["score"]["heads"].items()}
    assert errors["finetuned"] < 1.1 * errors["linear"]


def test_the_ranking_loss_trains_other_weights_and_its_head_keeps_up(run):
    rest = f'[encoders.main.finetune]\n{QUICK}pair = "cosine"\n[heads.finetuned]'
    plain, ranked = (
        run(["score"], rest, "--set", f"encoders.main.finetune.pair_loss={loss}")["tasks"]["score"]
        for loss in ("head", "cosine_ranking")
    )
    assert ranked["metrics"] != plain["metrics"]
    assert ranked["metrics"]["rmse"] < 0.6 * ranked["baseline"]["rmse"]


def test_a_setting_that_cannot_apply_is_not_passed_over(run):
    assert "Leave pair_loss out" in run(
        ["topic"], '[encoders.main.finetune]\npair_loss = "cosine_ranking"', code=2
    )
    run(["topic"], "[heads.finetuned]\n[heads.linear]")
    assert "heads.finetuned is left out" in printed("run", "model/pipeline.toml").stderr


@pytest.mark.slow
def test_a_cross_encoder_s_vectors_are_cached_and_feed_the_trees(run):
    result = run(
        ["both"], f"cross = true\n[encoders.main.finetune]\n{QUICK}epochs = 6\n[heads.forest]\ntrees = 20"
    )
    assert scores(result)[0] > 0.9
    pairs = read_csv("pairs.csv")
    audited = {pair[side] for pair in pairs for side in "ab"}  # by the encoder as it was before
    assert result["encoded"] == len(pairs) + len(audited)
    assert embedpipe("score", "model", "pairs.csv", "--out", "cached.csv")["encoded"] == 0
    embedpipe("score", "model", "pairs.csv", "--out", "fresh.csv", "--no-cache")
    assert [r["prediction"] for r in read_csv("cached.csv")] == [
        r["prediction"] for r in read_csv("fresh.csv")
    ]


@pytest.mark.slow
def test_a_second_round_starts_from_the_first_and_reruns_alone(run):
    rest = f"[encoders.main.finetune]\n{QUICK}epochs = 1\n"
    rest += f'[encoders.main.finetune.first]\n{QUICK}tasks = "first"\n'
    run(["topic", "first"], f"{rest}[heads.linear]")
    assert list(epochs("finetune", "main.first")[0]["losses"]) == ["first"]
    assert list(epochs("finetune")[0]["losses"]) == ["topic"]

    def due(setting):
        nodes = embedpipe("status", "p.toml", "--set", f"encoders.main.finetune.{setting}")["nodes"]
        return [node["name"] for node in nodes if node["stage"] == "finetune" and node["state"] != "cached"]

    assert (due("epochs=2"), due("first.epochs=2")) == (["main"], ["main.first", "main"])


def test_masking_is_15_percent_split_80_10_10(encoder):
    network = backbone(encoder)
    tokens = network.tokenize([text for text, _ in labelled_rows(100)] * 300)
    examples = Examples([tokens], np.zeros(30_000), np.ones(30_000))
    torch.manual_seed(0)
    corrupted, chosen = MaskedTokens((examples, examples), network, 0.15).corrupt(tokens)
    assert len(chosen) / (len(tokens.ids) - 2 * 30_000) == pytest.approx(0.15, abs=0.005)
    assert tokens.ids[chosen].min() > 4  # no special token
    masked, kept = corrupted.ids[chosen] == 4, corrupted.ids[chosen] == tokens.ids[chosen]
    assert [masked.mean(), kept.mean()] == pytest.approx([0.8, 0.1], abs=0.01)
    assert np.array_equal(np.delete(corrupted.ids, chosen), np.delete(tokens.ids, chosen))


def test_a_next_sentence_is_labelled_truly():
    pairs, follows = sentence_pairs([f"Start {n}. End {n}." for n in range(200)], seed=0)
    assert [first[6:] == second[4:] for first, second in pairs] == follows.astype(bool).tolist()
    assert 80 < Counter(follows)[1] < 120


@pytest.mark.slow
def test_adapt_learns_from_a_file_of_plain_text(run):
    texts = [[f"{text}. {' '.join(TOPICS[label])}."] for text, label in labelled_rows(300, seed=3)]
    write_csv("plain.csv", ["body"], texts)
    keys = 'file = "plain.csv"\ntext = "body"\nnext_sentence = true\nepochs = 5'
    result = run(["topic"], f"[encoders.main.adapt]\n{QUICK}{keys}\n[heads.linear]")
    assert result["stages"]["adapt"] == "ran"
    first, *_, last = (epoch["losses"] for epoch in epochs("adapt"))
    assert last["masked_tokens"] < 0.8 * first["masked_tokens"]
    assert last["next_sentence"] < first["next_sentence"]
    assert embedpipe("adapt", "p.toml")["stages"] == {"prepare": "cached", "adapt": "cached"}


@pytest.mark.parametrize("keys", ['file = "data.csv"\ntext = "text"', 'tasks = ["topic", "same"]'])
@pytest.mark.slow
def test_adapt_leaves_out_held_out_texts_however_they_come(run, keys):
    run(["topic", "same"], f"[encoders.main.adapt]\n{QUICK}epochs = 1\n{keys}\n[heads.linear]")
    unseen = {row["text"] for row in read_csv("data.csv")} | {text for text, _ in labelled_rows(120)}
    for folder in Path("artifacts/prepare").glob("*/*/"):
        is_tuning = Labels.load(folder / "train-labels.safetensors").is_tuning
        unseen -= set(np.array(load_texts(folder / "train-texts.parquet"))[:, is_tuning].flat)
        unseen -= set(np.array(load_texts(folder / "valid-texts.parquet")).flat)
    assert epochs("adapt")[0]["rows"]["masked_tokens"] == len(unseen) - int(0.05 * len(unseen))


@pytest.mark.slow
def test_steps_reach_mlflow_and_wandb_only_when_asked(run):
    mlflow, _ = pytest.importorskip("mlflow"), pytest.importorskip("wandb")
    run(["topic"], "[heads.mlp]\nepochs = 2")
    assert not list(Path().rglob("wandb")) + list(Path().rglob("mlflow*"))
    store = f"sqlite:///{Path('mlflow.db').absolute()}"
    local = {"MLFLOW_TRACKING_URI": store, "WANDB_MODE": "offline"}
    options = "--set", "tracking.mlflow=trial", "--set", "tracking.wandb=trial", "--force", "fit"
    finish(start("run", "p.toml", *options, env=os.environ | local))
    steps = [json.loads(line) for line in Path("model/training.jsonl").read_text().splitlines()]
    client = mlflow.MlflowClient(store)
    (tracked,) = client.search_runs([client.get_experiment_by_name("trial").experiment_id])
    logged = sorted((m.step, m.value) for m in client.get_metric_history(tracked.info.run_id, "topic/loss"))
    assert logged == [(step["step"], step["topic/loss"]) for step in steps if "topic/loss" in step]
    (offline,) = Path("artifacts/wandb").glob("offline-run-*/*.wandb")
    assert b"topic/tuning_accuracy" in offline.read_bytes()


INSIDE_OWN_RUNS = """
import json, mlflow, wandb, embedpipe

mlflow.set_experiment("mine")
with mlflow.start_run() as outer, wandb.init(project="mine") as session:
    embedpipe.run("p.toml", settings={"tracking.mlflow": "trial", "tracking.wandb": "trial"})
    assert mlflow.active_run().info.run_id == outer.info.run_id and wandb.run is session
    mlflow.log_metric("own", 1)
    session.log({"own": 1})
with mlflow.start_run() as later:
    assert later.info.experiment_id == outer.info.experiment_id
assert mlflow.get_run(outer.info.run_id).data.metrics == {"own": 1}
(ours,) = mlflow.search_runs(experiment_names=["trial"], output_format="list")
assert ours.info.status == "FINISHED" and "topic/loss" in ours.data.metrics
"""


@pytest.mark.slow
def test_tracking_leaves_the_callers_own_runs_as_they_are(run):
    pytest.importorskip("mlflow"), pytest.importorskip("wandb")
    run(["topic"], "[heads.mlp]\nepochs = 2", "--artifacts", "untracked")
    local = {"MLFLOW_TRACKING_URI": f"sqlite:///{Path('mlflow.db').absolute()}", "WANDB_MODE": "offline"}
    local |= {"MLFLOW_DISABLE_TELEMETRY": "true", "WANDB_ERROR_REPORTING": "false"}
    subprocess.run([sys.executable, "-c", INSIDE_OWN_RUNS], env=os.environ | local, check=True)
    (own,), (ours,) = (Path(each).glob("offline-run-*/*.wandb") for each in ("wandb", "artifacts/wandb"))
    assert b"topic/loss" in ours.read_bytes() and b"topic/loss" not in own.read_bytes()
