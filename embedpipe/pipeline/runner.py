"""The one runner: walk the graph, and build the nodes that the store lacks."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from embedpipe.config.settings import Pipeline
from embedpipe.errors import InputError
from embedpipe.evaluation.answers import Answers
from embedpipe.evaluation.metrics import Aim
from embedpipe.files import read_json
from embedpipe.model.manifest import REPORT
from embedpipe.pipeline.graph import Graph
from embedpipe.pipeline.jobs import DESCRIPTION, Order, Outcome, build, build_in_parallel
from embedpipe.pipeline.nodes import STAGES, Node, Output
from embedpipe.pipeline.sources import EncoderSource, FileSource, Source
from embedpipe.pipeline.store import Recipe, Store
from embedpipe.privacy import restrict_folder, umask_for
from embedpipe.review import review_folder
from embedpipe.runtime import Runtime

_SCORES = "metrics", "intervals", "heads", "weights", "baseline"


@dataclass
class Run:
    pipeline: Pipeline
    runtime: Runtime
    forced: Collection[str] = ()
    outcomes: dict[Node, Outcome] = field(default_factory=dict)

    def __post_init__(self) -> None:
        tracking = {service: project for service, project in self.pipeline.tracking if project}
        self.runtime = replace(self.runtime, tracking=tracking)
        self.graph, self.store = Graph(self.pipeline), Store(self.runtime.artifacts)
        self._digests: dict[Source, str] = {}
        self._umasks: dict[Node, int] = {}

    def steps(self, last_stage: str = "export") -> Iterator[list[Node]]:
        """The nodes in order, in groups that do not depend on one another."""
        stages = STAGES[: STAGES.index(last_stage) + 1]
        yield from (nodes for nodes in self.graph.groups_before_export() if nodes[0].stage in stages)
        if "export" in stages:
            warnings = (notice for done in self.outcomes.values() for notice in done.result.warnings)
            yield [self.graph.export.model(self._pinned(), list(dict.fromkeys(warnings)))]

    def complete(self, last_stage: str = "export") -> "Run":
        """Run every stage up to `last_stage`, where the store does not have its result."""
        for source in self.graph.sources():  # a wrong path shows before any work starts
            if isinstance(source, FileSource):
                source.locate(self.runtime, download=False)
        self.refuse_writing_among_data(self.runtime.artifacts, "--artifacts")
        if self.pipeline.heads.finetuned and not any(map(self.pipeline.trained_on, self.pipeline.tasks)):
            self.runtime.reporter.note(
                "heads.finetuned is left out: no task reads an encoder that learnt it."
            )
        for nodes in self.steps(last_stage):
            orders = {node: self.order(node, download=True) for node in nodes if node not in self.outcomes}
            missing = {node: order for node, order in orders.items() if order and not self.reuse(node, order)}
            for node, outcome in self._build(list(missing), list(missing.values())):
                self._record(node, outcome)
        return self

    def refuse_writing_among_data(self, path: Path, option: str) -> None:
        for source in self.graph.sources():
            if isinstance(source, FileSource) and path.resolve().is_relative_to(source.path.resolve()):
                raise InputError(
                    f"{option} {path} is in the input folder, so a later run would read it. Move it out."
                )

    def order(self, node: Node, download: bool) -> Order | None:
        """The node with its inputs found and digested, unless one is not there yet."""
        paths, digests, sources, seconds = {}, {}, {}, {}
        for name, need in node.inputs.items():
            if isinstance(need, Output):
                if need.node not in self.outcomes:
                    return None
                result = self.outcomes[need.node].result
                paths[name], digests[name] = result.folder / need.path, result.digest(need.path)
                seconds[name] = result.seconds
            elif path := need.locate(self.runtime, download):
                if need not in self._digests:
                    self._digests[need] = need.digest(path)
                paths[name], digests[name], sources[name] = path, self._digests[need], need
            else:
                return None
        recipe = Recipe(node.stage, node.name, node.step, node.version, node.settings, digests)
        return Order(recipe, paths, sources, seconds, self._umask(node), node.stage in self.forced)

    def _umask(self, node: Node) -> int:
        if node not in self._umasks:
            needs = node.inputs.values()
            files = (file for need in needs if isinstance(need, FileSource) for file in need.files)
            umask = umask_for(files, self.runtime.artifacts)
            for need in needs:
                if isinstance(need, Output):
                    umask |= self._umask(need.node)
            self._umasks[node] = umask
        return self._umasks[node]

    def reuse(self, node: Node, order: Order) -> bool:
        result = None if order.is_forced else self.store.find(order.recipe)
        if result:
            restrict_folder(result.folder, order.umask)  # its data may have been closed since
            self._record(node, Outcome(result, ran=False))
        return bool(result)

    def _build(self, nodes: Sequence[Node], orders: Sequence[Order]) -> Iterator[tuple[Node, Outcome]]:
        reporter = self.runtime.reporter
        if nodes and nodes[0].step == "fit":
            with reporter.progress(
                f"Fitting {', '.join(node.name for node in nodes)}", len(nodes)
            ) as advance:
                for number, outcome in build_in_parallel(orders, self.runtime):
                    advance(1)
                    yield nodes[number], outcome
            return
        for node, order in zip(nodes, orders, strict=True):
            yield node, build(order, self.runtime)

    def _record(self, node: Node, outcome: Outcome) -> None:
        self.outcomes[node] = outcome
        for notice in outcome.result.warnings:
            self.runtime.reporter.warn(notice.code, notice.message)
        if DESCRIPTION in outcome.result.outputs:
            self.runtime.reporter.note(self.read(node, DESCRIPTION))

    def _pinned(self) -> Pipeline:
        def pinned(named: Any) -> Any:
            commit = EncoderSource(named.model, named.revision).commit(self.runtime)
            return named.model_copy(update={"revision": commit})

        encoders = {
            name: pinned(encoder) if name in self.graph.frozen else encoder
            for name, encoder in self.pipeline.encoders.items()
        }
        tasks = {
            name: task.model_copy(update={"augment": task.augment and pinned(task.augment)})
            for name, task in self.pipeline.tasks.items()
        }
        return self.pipeline.model_copy(update={"encoders": encoders, "tasks": tasks})

    def folder(self, node: Node) -> Path:
        return self.outcomes[node].result.folder

    def read(self, node: Node, name: str) -> Any:
        return read_json(self.folder(node) / name)

    def answers(self, task: str) -> Answers:
        """The model's, on the rows that measure it."""
        aim = Aim(**self.read(self.graph.prepared[task], "aim.json"))
        return Answers.load(self.folder(self.graph.evaluated[task]) / "answers.npz", aim)

    def summary(self, model: Path | None, others: Sequence["Run"] = ()) -> dict[str, Any]:
        """What a user is told. `others` are runs of the same call, whose work counts too."""
        runs = [self, *(other for other in others if other is not self)]
        ran = {stage: state for each in runs for stage, state in each.stages.items() if state == "ran"}
        return {
            "model": model and str(model),
            "report": model and str(review_folder(model) / REPORT),
            "encoded": sum(each.encoded for each in runs),
            "stages": self.stages | ran,
            "gates": [],
            "tasks": self.tasks,
        }

    @property
    def model(self) -> Path:
        return next(self.folder(node) for node in self.outcomes if node.step == "export") / "model"

    @property
    def encoded(self) -> int:
        return sum(outcome.encoded for outcome in self.outcomes.values())

    @property
    def seconds(self) -> float:
        """What the results took to build, in this run or an earlier one."""
        return sum(outcome.result.seconds for outcome in self.outcomes.values())

    @property
    def stages(self) -> dict[str, str]:
        ran = {node.stage for node, outcome in self.outcomes.items() if outcome.ran}
        return {node.stage: "ran" if node.stage in ran else "cached" for node in self.outcomes}

    @property
    def tasks(self) -> dict[str, Any]:
        """What is known of each task so far."""
        tasks = {}
        for name, evaluated in self.graph.evaluated.items():
            summary = self.read(self.graph.prepared[name], "summary.json")
            metric = self.read(self.graph.prepared[name], "aim.json")["metric"]
            results = self.read(evaluated, "results.json") if evaluated in self.outcomes else {}
            scores = {key: results.get(key, {}) for key in _SCORES}
            scores["calibration_error"] = results.get("calibration_error")
            scores["baseline_prediction"] = results.get("baseline_prediction")
            tasks[name] = {
                "kind": summary["kind"],
                "metric": metric,
                "rows": results.get("rows", summary["rows"]),
                **scores,
            }
        return tasks
