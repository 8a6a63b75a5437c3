"""The one runner: it walks the graph, and builds the nodes that the store lacks."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass, field, replace
from itertools import chain
from pathlib import Path
from typing import TypeVar

from pydantic import TypeAdapter

from embedpipe.config.one_task import MAIN_ENCODER
from embedpipe.config.settings import EncoderSettings, Pipeline
from embedpipe.config.task import Augment
from embedpipe.encoder_choice import for_language, is_named
from embedpipe.errors import InputError
from embedpipe.evaluation.evaluation import Evaluation
from embedpipe.model import REPORT
from embedpipe.pipeline import results
from embedpipe.pipeline.files import File, Inputs, Value
from embedpipe.pipeline.graph import Graph
from embedpipe.pipeline.jobs import BuildRequest, Outcome, build, build_in_parallel
from embedpipe.pipeline.nodes import STAGES, Node, Output, step_function
from embedpipe.pipeline.results import DataSummary, TaskScores
from embedpipe.pipeline.sources import EncoderSource, FileSource, Source
from embedpipe.pipeline.store import Recipe, Store
from embedpipe.pipeline.summary import RunSummary, TaskSummary, task_summary
from embedpipe.privacy import restrict_folder, umask_for
from embedpipe.review import review_folder
from embedpipe.runtime import Runtime
from embedpipe.targets import Target

_SETTINGS = TypeAdapter(dict[str, object])
HubModel = TypeVar("HubModel", EncoderSettings, Augment)


@dataclass
class Run:
    pipeline: Pipeline
    runtime: Runtime
    forced: Collection[str] = ()  # stages to build again, even if they have a result
    outcomes: dict[Node, Outcome] = field(default_factory=dict)

    def __post_init__(self) -> None:
        tracking = {service: project for service, project in self.pipeline.tracking if project}
        self.runtime = replace(self.runtime, tracking=tracking)
        self.graph = Graph(self.pipeline)
        self.store = Store(self.runtime.artifacts)
        self._digests: dict[Source, str] = {}
        self._umasks: dict[Node, int] = {}
        self.refit_nodes = set(chain(*self.graph.groups_of_refit()))

    def with_encoder_for_language(self) -> "Run":
        """For a pipeline of `one_task`: the same run, with the encoder that suits the training texts."""
        encoder = self.pipeline.encoders.get(MAIN_ENCODER)
        if not encoder or is_named(encoder) or MAIN_ENCODER not in self.graph.frozen:
            return self
        self.complete("prepare")
        sides = []
        for name, node in self.graph.read.items():
            split = results.TRAIN if self.pipeline.tasks[name].label_columns else results.UNLABELLED
            sides += self.load(node, split.texts)
        pipeline = self.pipeline.with_encoder(MAIN_ENCODER, for_language(encoder, sides, self.runtime))
        run = Run(pipeline, self.runtime, self.forced)
        for old_nodes, new_nodes in zip(self.groups("prepare"), run.groups("prepare"), strict=True):
            run.outcomes |= {new: self.outcomes[old] for old, new in zip(old_nodes, new_nodes, strict=True)}
        return run

    # Building

    def groups(self, last_stage: str = "export") -> Iterator[list[Node]]:
        """The nodes in order, in groups whose members do not depend on one another."""
        stages = STAGES[: STAGES.index(last_stage) + 1]
        groups = [nodes for nodes in self.graph.groups_before_export() if nodes[0].stage in stages]
        if "export" not in stages:
            yield from groups
            return
        # The caller records these before it asks for more, and a file of labels then adds the refit.
        yield from (nodes for nodes in groups if nodes[0].step == "prepare")
        groups = [*(nodes for nodes in groups if nodes[0].step != "prepare"), *self.graph.groups_of_refit()]
        yield from sorted(groups, key=lambda nodes: nodes[0].step != "prepare")  # a bad file shows at once
        outcomes = (outcome for node, outcome in self.outcomes.items() if node not in self.refit_nodes)
        warnings = (notice for outcome in outcomes for notice in outcome.result.warnings)
        yield [self.graph.model(self._pinned_pipeline(), list(dict.fromkeys(warnings)))]

    def complete(self, last_stage: str = "export") -> "Run":
        """Build every node up to `last_stage` whose result is not in the store."""
        for source in self.graph.sources():  # so that a wrong path shows before any work starts
            if isinstance(source, FileSource):
                source.locate(self.runtime, download=False)
        self.refuse_writing_among_data(self.runtime.artifacts, "--artifacts")
        self._note_unused_finetuned_head()
        for nodes in self.groups(last_stage):
            missing = {}
            for node in nodes:
                if node not in self.outcomes:
                    request = self.request(node, download=True)
                    if request and not self.reuse(node, request):
                        missing[node] = request
            for node, outcome in self._build(missing, last_stage):
                self.record(node, outcome)
        return self

    def _note_unused_finetuned_head(self) -> None:
        tasks = self.pipeline.tasks
        is_selected = any("finetuned" in self.pipeline.heads_of(task) for task in tasks)
        if is_selected and not any(map(self.pipeline.trained_on, tasks)):
            self.runtime.reporter.note(
                "heads.finetuned is left out: no task reads an encoder that learnt it."
            )

    def refuse_writing_among_data(self, path: Path, option: str) -> None:
        for source in self.graph.sources():
            if isinstance(source, FileSource) and path.resolve().is_relative_to(source.path.resolve()):
                raise InputError(
                    f"{option} {path} is in the input folder, so a later run would read it. Move it out."
                )

    def request(self, node: Node, download: bool) -> BuildRequest | None:
        """Find and digest the node's inputs. Return None if one does not exist yet."""
        paths = {}
        digests = {}
        sources = {}
        seconds = {}
        for name, origin in node.inputs.items():
            if isinstance(origin, Output):
                if origin.node not in self.outcomes:
                    return None
                result = self.outcomes[origin.node].result
                paths[name] = result.folder / origin.path
                digests[name] = result.digest(origin.path)
                seconds[name] = result.seconds
            else:
                path = origin.locate(self.runtime, download)
                if not path:
                    return None
                if origin not in self._digests:
                    self._digests[origin] = origin.digest(path)
                paths[name] = path
                digests[name] = self._digests[origin]
                sources[name] = origin
        settings = _SETTINGS.dump_python(dict(node.settings), mode="json")
        recipe = Recipe(node.stage, node.name, node.step, node.version, settings, digests)
        is_forced = node.stage in self.forced
        return BuildRequest(
            recipe, node.settings, Inputs(paths, seconds), sources, self._umask(node), is_forced
        )

    def _umask(self, node: Node) -> int:
        if node not in self._umasks:
            origins = node.inputs.values()
            files = (file for origin in origins if isinstance(origin, FileSource) for file in origin.files)
            umask = umask_for(files, self.runtime.artifacts)
            for origin in origins:
                if isinstance(origin, Output):
                    umask |= self._umask(origin.node)
            self._umasks[node] = umask
        return self._umasks[node]

    def reuse(self, node: Node, request: BuildRequest) -> bool:
        """Take the node's result from the store, and return whether it was there."""
        result = None if request.is_forced else self.store.find(request.recipe)
        if result:
            restrict_folder(result.folder, request.umask)  # its data may have been made private since
            self.record(node, Outcome(result, ran=False))
        return bool(result)

    def _build(self, requests: dict[Node, BuildRequest], last_stage: str) -> Iterator[tuple[Node, Outcome]]:
        nodes = list(requests)
        if not (nodes and nodes[0].step == "fit"):
            for node, request in requests.items():
                yield node, self._build_here(node, request)
            return

        def import_export_steps() -> None:
            """scikit-learn and Matplotlib take over a second to import, and this process would be idle."""
            if last_stage == "export":
                step_function("audit")
                step_function("export")

        names = ", ".join(node.name for node in nodes)
        with self.runtime.reporter.progress(f"Fitting {names}", len(nodes)) as advance:
            for index, outcome in build_in_parallel(
                list(requests.values()), self.runtime, import_export_steps
            ):
                advance(1)
                yield nodes[index], outcome

    def _build_here(self, node: Node, request: BuildRequest) -> Outcome:
        try:
            return build(request, self.runtime)
        except InputError as error:
            if node.step == "prepare" and node in self.refit_nodes:
                raise InputError(
                    f"--all-rows reads the validation file as training rows too. {error}"
                ) from None
            raise

    def record(self, node: Node, outcome: Outcome) -> None:
        self.outcomes[node] = outcome
        if node.step == "prepare":  # only now is the kind of task known
            self.pipeline.tasks[node.name].check_student(self.load(node, results.GOAL).kind)
            if self.load(node, results.SUMMARY).has_picks:
                self._ship_all_rows(node.name)
        if node in self.refit_nodes:  # its findings would only repeat those of the measured model
            if node.step == "combine" and outcome.ran:
                self.runtime.reporter.note(f"{node.settings['task']}: trained again on all rows")
            return
        for notice in outcome.result.warnings:
            self.runtime.reporter.warn(notice.code, notice.message)
        if results.DESCRIPTION.name in outcome.result.outputs:
            self.runtime.reporter.note(self.load(node, results.DESCRIPTION))

    def _ship_all_rows(self, name: str) -> None:
        """Every row of a file that `label` keeps took a person's time, so the model learns from them all."""
        task = self.pipeline.tasks[name]
        if task.all_rows == "auto" and not task.valid:
            self.pipeline = self.pipeline.with_task(name, all_rows=True)
            self.graph.plan_refit(self.pipeline)
            self.refit_nodes = set(chain(*self.graph.groups_of_refit()))

    def _pinned_pipeline(self) -> Pipeline:
        """The pipeline, with the commit that each Hub name stood for."""

        def pinned(settings: HubModel) -> HubModel:
            commit = EncoderSource(settings.model, settings.revision).commit(self.runtime)
            return settings.model_copy(update={"revision": commit})

        encoders = {
            name: pinned(encoder) if name in self.graph.frozen else encoder
            for name, encoder in self.pipeline.encoders.items()
        }
        tasks = {
            name: task.model_copy(update={"augment": task.augment and pinned(task.augment)})
            for name, task in self.pipeline.tasks.items()
        }
        return self.pipeline.model_copy(update={"encoders": encoders, "tasks": tasks})

    # Reading the results

    def folder(self, node: Node) -> Path:
        return self.outcomes[node].result.folder

    def load(self, node: Node, file: File[Value]) -> Value:
        return file.load(self.folder(node) / file.name)

    def target(self, task: str) -> Target:
        return self.load(self.graph.prepared[task], results.GOAL).target

    def data_summary(self, task: str) -> DataSummary:
        return self.load(self.graph.prepared[task], results.SUMMARY)

    def scores(self, task: str) -> TaskScores:
        return self.load(self.graph.evaluated[task], results.TASK_SCORES)

    def evaluation(self, task: str) -> Evaluation:
        return self.load(self.graph.evaluated[task], results.EVALUATION)

    def summary(
        self, model: Path | None, gates: Sequence[Mapping[str, object]] = (), others: Sequence["Run"] = ()
    ) -> RunSummary:
        """What `--json` prints. `others` are runs of the same command, whose work counts too."""
        runs = [self, *(other for other in others if other is not self)]
        ran = {stage: state for run in runs for stage, state in run.stages.items() if state == "ran"}
        return {
            "model": str(model) if model else None,
            "report": str(review_folder(model) / REPORT) if model else None,
            "encoded": sum(run.encoded for run in runs),
            "stages": self.stages | ran,
            "gates": list(gates),
            "tasks": self.tasks,
        }

    @property
    def model(self) -> Path:
        return next(self.folder(node) for node in self.outcomes if node.step == "export") / results.MODEL

    @property
    def encoded(self) -> int:
        return sum(outcome.encoded for outcome in self.outcomes.values())

    @property
    def seconds(self) -> float:
        """The time that the results took to build, in this run or an earlier one."""
        return sum(outcome.result.seconds for outcome in self.outcomes.values())

    @property
    def stages(self) -> dict[str, str]:
        ran = {node.stage for node, outcome in self.outcomes.items() if outcome.ran}
        return {node.stage: "ran" if node.stage in ran else "cached" for node in self.outcomes}

    @property
    def tasks(self) -> dict[str, TaskSummary]:
        """What is known about each task so far."""
        tasks = {
            name: task_summary(
                self.load(self.graph.prepared[name], results.GOAL),
                self.data_summary(name),
                self.scores(name) if evaluated in self.outcomes else None,
            )
            for name, evaluated in self.graph.evaluated.items()
        }
        for name, node in self.graph.export.students.items():
            if node in self.outcomes:
                student = self.load(node, results.STUDENT_SUMMARY)
                tasks[name]["student"] = asdict(student) | {"verdict": student.verdict}
        return tasks
