"""Fine-tune: train an encoder on the labels of one or more tasks."""

import torch
from torch.nn import functional

from embedpipe.config.training import Finetune
from embedpipe.encoder.memory import needing_memory
from embedpipe.errors import InputError
from embedpipe.features.blocks import encoder_inputs, feature_names
from embedpipe.files import read_json
from embedpipe.pipeline.jobs import Job
from embedpipe.pipeline.rows import Labels, load_texts
from embedpipe.pipeline.stages.fit import save_head
from embedpipe.pipeline.torchrun import shared
from embedpipe.pipeline.training import begin, load_backbone, train
from embedpipe.training.backbone import Backbone
from embedpipe.training.contrastive import Contrastive, is_contrastive
from embedpipe.training.conversion import stored_head
from embedpipe.training.objective import Examples
from embedpipe.training.readers import TextReader
from embedpipe.training.supervised import HeadShape, Supervised, correlation, supervised

_ROWS_FOR_DIRECTION = 128


@shared
def build(job: Job) -> None:
    device = begin(job)
    backbone, settings = load_backbone(job, Finetune.model_validate(job.settings["finetune"]), device)
    tasks = [_task(name, job, settings, backbone) for name in settings.tasks]
    if settings.pair_loss == "cosine_ranking" and not any(task.ranking for task, _ in tasks):
        raise InputError(
            f"encoders.{job.name}: cosine_ranking needs pairs that are read apart, with a number or "
            "two classes as their label, and no task is of that kind. Leave pair_loss out."
        )
    if any(isinstance(task, Contrastive) for task, _ in tasks):  # a pair is two rows
        settings = settings.model_copy(update={"batch_size": -(-settings.batch_size // 2)})
    train(job, "finetune", settings, backbone, [task for task, _ in tasks], device)
    backbone.save(job.out / "encoder")
    for task, features in tasks:
        blocks = [f"{job.name}.{feature}" for feature in features]
        save_head(stored_head(task), blocks, job.out / "heads" / task.name)


def _task(name: str, job: Job, settings: Finetune, backbone: Backbone) -> tuple[Supervised, list[str]]:
    """The task, and the features that its head reads."""
    files = job.inputs_under(name)
    labels = Labels.load(files["train-labels.safetensors"])
    classes = read_json(files["target.json"])["classes"]
    texts = load_texts(files["train-texts.parquet"])
    features = feature_names(len(texts) == 2, job.settings["cross"], settings.pair)
    sides = [backbone.tokenize(side) for side in encoder_inputs(texts, features == ["joint"])]
    rows = Examples(sides, labels.targets, labels.weights).split(labels.is_tuning)
    reader = TextReader(features, backbone.width, backbone.checkpoint.normalizes)
    shape = HeadShape(0 if settings.hidden == "none" else settings.hidden, settings.dropout, settings.init)
    if is_contrastive(settings.contrastive, len(settings.tasks), labels.targets, classes, len(texts)):
        return Contrastive(name, rows, reader, shape, classes, job.settings["seed"]), features
    is_a_scale = classes <= 2 and labels.targets.ndim == 1
    direction = _direction(backbone, rows[0]) if len(sides) == 2 and is_a_scale else 0
    task = supervised(name, rows, reader, shape, classes, direction)
    task.ranking = direction if settings.pair_loss == "cosine_ranking" else 0
    return task, features


@needing_memory("train")
@torch.no_grad()
def _direction(backbone: Backbone, pairs: Examples) -> int:
    """1 if a higher target means more alike, as a score does; -1 if less, as a distance or "unlike" does."""
    sample = pairs.spread(_ROWS_FOR_DIRECTION)
    u, v = (backbone.eval()(side) for side in sample.sides)
    return -1 if correlation(functional.cosine_similarity(u, v).numpy(force=True), sample.targets) < 0 else 1
