"""The nodes that tell how far to trust a task's model and its data."""

from collections.abc import Mapping

from embedpipe.config.settings import Linear, Pipeline
from embedpipe.features import blocks
from embedpipe.pipeline.fit_graph import FitGraph, blocks_of
from embedpipe.pipeline.nodes import Node, Output

_PAIR_FEATURES = "absdiff", "product", "cosine"


def audit_nodes(
    pipeline: Pipeline, task: str, prepared: Node, frozen: tuple[str, Node], fit: FitGraph, evaluated: Node
) -> list[Node]:
    """The audit, after the linear head that it needs, unless the model has that head already.

    `frozen` is an encoder that has not learnt the task's labels, and the node of its vectors.
    """
    inputs, head, probes = fit.problem(task), fit.heads[task].get("linear"), []
    if not head or pipeline.folds_of(task) == "tuning":
        inputs = {key: need for key, need in inputs.items() if not key.startswith(("vectors/", "symmetry"))}
        inputs |= {f"vectors/{frozen[0]}": frozen[1] / "train.npy", "folds": prepared / "audit-folds.npy"}
        probes.append(_probe(pipeline, task, frozen, inputs))
        head = probes[0] / "head"
    valid = {key: need.node / "valid.npy" for key, need in inputs.items() if key.startswith("vectors/")} | {
        "labels": prepared / "valid-labels.safetensors",
        "rows": prepared / "valid-rows.parquet",
        "blocks/extra": prepared / "valid-blocks.safetensors",
        "blocks/lexical": evaluated / "lexical.safetensors",
    }
    inputs = inputs | {f"valid/{key}": need for key, need in valid.items()}
    inputs |= {name: prepared / f"{name}.json" for name in ("aim", "summary", "corrections")}
    inputs |= {"probe": head, "mapped": frozen[1] / "train.npy", "rows": prepared / "train-rows.parquet"}
    settings = {"seed": pipeline.seed, "valid_is_split": not pipeline.tasks[task].valid}
    return [*probes, Node("audit", f"{task}.audit", settings, inputs)]


def _probe(pipeline: Pipeline, task: str, frozen: tuple[str, Node], inputs: Mapping[str, Output]) -> Node:
    encoder, embedded = frozen
    features = blocks.feature_names(
        bool(pipeline.tasks[task].pair), embedded.settings["joint"], _PAIR_FEATURES
    )
    ready = [block for block in blocks_of(pipeline, task) if not blocks.encoders_of([block])]
    read = [*(f"{encoder}.{feature}" for feature in features), *ready]
    settings = {"head": "linear", "linear": Linear().model_dump(), "blocks": read}
    return Node("probe", f"{task}.probe", settings | {"seed": pipeline.seed, "may_skip": False}, inputs)


def diagnosis_node(task: str, prepared: Node, combined: Node, evaluated: Node) -> Node:
    inputs = {key: need for key, need in evaluated.inputs.items() if key not in ("texts", "lexicon")} | {
        "blocks/lexical": evaluated / "lexical.safetensors",
        "outputs": evaluated / "outputs.npy",
        "alone": evaluated / "alone.npz",
        "rows": prepared / "valid-rows.parquet",
        "record": combined / "record.safetensors",
    }
    return Node("diagnose", f"{task}.diagnosis", {}, inputs)


def usual_node(pipeline: Pipeline, task: str, encoder: str, embedded: Node) -> Node:
    """Rows that an encoder trained on lie closer together than new ones will, so the tuning rows stand in."""
    rows = "tuning" if encoder in pipeline.trained_on(task) else "train"
    return Node("usual", f"{task}.{encoder}.usual", {}, {"vectors": embedded / f"{rows}.npy"})
