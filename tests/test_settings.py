"""A key means the same in a file, in `--set` and in Python, and old files keep their meaning."""

import json
import logging
import pickle
import subprocess
import sys
import tomllib
from pathlib import Path
from typing import Literal, get_args, get_origin

import pytest
from support import STORED, embedpipe, printed

import embedpipe as library
from embedpipe.api.pickled_paths import with_paths, without_paths
from embedpipe.config import heads as head_settings
from embedpipe.config.one_task import one_task
from embedpipe.config.pipeline_file import dumps, frozen_encoder, load, validate
from embedpipe.config.settings import DEFAULT_ENCODER, Pipeline
from embedpipe.errors import InputError

TASK = {"train": "data.csv", "text": "text", "label": "label"}
TASK_TOML = '[tasks.label]\ntrain = "data.csv"\ntext = "text"\nlabel = "label"\n'
ENSEMBLE = ["boosting", "forest", "linear", "mlp"]
# The JSON beside each sample holds its settings as the release that introduced the format resolved them.
SAMPLES = sorted(STORED.glob("pipeline-*/*.toml"))


def sample_id(path):
    return f"{path.parent.name}/{path.stem}"


def from_file(text, *overrides):
    Path("pipeline.toml").write_text(text)
    return load(Path("pipeline.toml"), overrides)


def from_python(settings):
    return validate(one_task(TASK), Path(), "The test", list(settings.items()))


def value_at(pipeline, key):
    value = pipeline.model_dump()
    for part in key.split("."):
        value = value[part]
    return value


def assert_contains(actual, expected, key=""):
    """Keys that were added after a sample was stored are ignored."""
    if not isinstance(expected, dict):
        assert actual == expected, key
        return
    for name, value in expected.items():
        assert_contains(actual[name], value, f"{key}.{name}")


def all_keys(section=Pipeline, prefix=""):
    """Yield every dotted key with its section, for a task named `label` and an encoder named `main`."""
    for name in section.model_fields:
        subsection = section.subsection(name)
        if subsection is None:
            yield prefix + name, section
        elif subsection is not section:
            table = {"tasks": "tasks.label", "encoders": "encoders.main"}.get(name, name)
            yield from all_keys(subsection, f"{prefix}{table}.")


def choices(annotation):
    if get_origin(annotation) is Literal:
        return set(get_args(annotation))
    return {choice for inner in get_args(annotation) for choice in choices(inner)}


@pytest.mark.parametrize("path", SAMPLES, ids=sample_id)
def test_a_stored_pipeline_keeps_its_meaning(path):
    expected = json.loads(path.with_suffix(".json").read_text())
    pipeline = load(path)
    assert_contains(pipeline.with_explicit_heads().model_dump(), expected)
    assert list(pipeline.encoders) == list(expected["encoders"])


@pytest.mark.parametrize("path", SAMPLES, ids=sample_id)
def test_a_saved_pipeline_lists_its_heads_and_reloads_to_an_equal_one(path):
    pipeline = load(path)
    text = dumps(pipeline)
    saved = tomllib.loads(text)
    assert saved["version"] == 2
    assert "stacking" in saved
    for name, task in saved["tasks"].items():
        assert task["heads"] == pipeline.heads_of(name)
    assert from_file(text) == pipeline
    assert from_file(text, "seed=1") != pipeline


def test_a_head_that_is_not_a_default_one_is_opt_in(monkeypatch):
    monkeypatch.setattr("embedpipe.config.settings.DEFAULT_HEADS", ("linear", "finetuned"))
    assert from_python({"heads.mlp.hidden": 8}).heads_of("label") == ["linear"]
    assert from_python({"tasks.label.heads": "mlp"}).heads_of("label") == ["mlp"]
    assert set(head_settings.DEFAULT_HEADS) == {*ENSEMBLE, "finetuned"}


def test_a_heads_key_means_the_same_in_a_file_in_set_and_in_python():
    in_file = from_file(f"version = 2\n{TASK_TOML}[heads.forest]\nmax_features = 0.3")
    assert in_file == from_file(f"version = 2\n{TASK_TOML}", "heads.forest.max_features=0.3")
    assert in_file == from_python({"heads.forest.max_features": 0.3})
    document = {"tasks": {"label": TASK}, "heads": {"forest": {"max_features": 0.3}}}
    assert in_file == validate(document, Path(), "")
    assert in_file.heads_of("label") == ENSEMBLE
    assert in_file.stacking
    assert in_file.features.text == ["vector", "middle", "lexical"]


def test_finetuning_means_the_same_in_a_file_in_set_and_as_an_option():
    option = validate(one_task(TASK, finetune=True), Path(), "")
    assert option == from_file(f"version = 2\n{TASK_TOML}[encoders.main.finetune]")
    assert option == from_file(f"version = 2\n{TASK_TOML}", "encoders.main.finetune={}")
    assert option.heads_of("label") == [*ENSEMBLE, "finetuned"]
    assert option.encoders["main"].finetune.contrastive == "auto"


def test_a_file_of_format_1_with_no_heads_means_the_model_that_train_saved_then():
    saved = tomllib.loads((STORED / "model-4/model/pipeline.toml").read_text())
    saved["heads"]["linear"]["penalty"] = "auto"  # the sample set it
    defaults = from_file(TASK_TOML).model_dump()
    for table in "features", "heads", "stacking":
        assert_contains(defaults[table], saved[table])
    assert defaults["encoders"]["main"]["windows"] == saved["encoders"]["main"]["windows"]


def test_an_encoder_outside_a_pipeline_reads_one_window_unless_its_caller_says_otherwise():
    for overrides in [], [("windows", None)]:
        assert frozen_encoder({}, overrides).windows == 1
        assert frozen_encoder({"windows": "auto"}, overrides).windows == "auto"
    with pytest.raises(InputError, match="Give a number"):
        frozen_encoder({}, ["windows=auto"])


def test_a_dict_is_upgraded_only_if_it_says_version_1_and_is_never_changed():
    document = {"version": 1, "tasks": {"label": dict(TASK)}, "heads": {"forest": {}}}
    before = json.dumps(document)
    pipeline = validate(document, Path(), "", ["tasks.label.calibrate=false"])
    assert (pipeline.heads_of("label"), pipeline.heads.forest.trees) == (["forest"], 200)
    assert json.dumps(document) == before
    with pytest.raises(InputError, match="Upgrade embedpipe"):
        validate(document | {"version": 3}, Path(), "")


def test_overrides_of_a_format_1_file_are_in_format_2():
    old = f"{TASK_TOML}[heads.forest]"
    assert from_file(old, "heads.mlp.epochs=2").heads_of("label") == ["forest"]
    assert from_file(old, "tasks.label.heads=mlp").heads.mlp.hidden == 192
    assert from_file(old, "stacking.folds=4").folds_of("label") == 4
    encoders = from_file(old, "encoders.e5.model=intfloat/e5-small-v2").encoders
    assert {name: encoder.windows for name, encoder in encoders.items()} == {"e5": 1}


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("heads = 5\n{task}", "heads is 5"),
        ("{task}[heads]\nforest = 5", "heads.forest is 5"),
        ("{task}[heads.forrest]", "Did you mean 'forest'"),
        ("features = 5\nencoders = 5\n{task}[heads.forest]", "encoders is 5"),
        ("tasks = 5\n[heads.forest]", "tasks is 5"),
        ("{task}[encoders.main]\nfinetune = 5", "finetune is 5"),
        ('{task}metric = "macro_f1"\n[heads.forest]', "stacking is off"),
        ('version = 2\n{task}heads = ["forrest"]', "Did you mean 'forest'"),
        ('version = 2\n{task}heads = ["finetuned"]', "only head"),
        ('version = 2\n{task}encoders = ["mian"]', "Did you mean 'main'"),
        ("version = 0\n{task}", "version is 0"),
    ],
)
def test_a_mistake_in_either_format_gets_one_message(text, message):
    with pytest.raises(InputError, match=message):
        from_file(text.format(task=TASK_TOML))


@pytest.mark.parametrize(
    ("top", "heads", "notes"),
    [
        ("", "[heads.linear]", 1),
        ("", "", 0),
        ("version = 1", "[heads.linear]", 0),
        ("version = 2", "[heads.linear]", 0),
    ],
)
def test_only_a_file_with_heads_and_no_version_gets_a_note(data, top, heads, notes):
    Path("pipeline.toml").write_text(f"{top}\n{TASK_TOML}{heads}")
    assert printed("status", "pipeline.toml").stderr.count("read as format 1") == notes
    assert embedpipe("status", "pipeline.toml")["warnings"] == []


def test_a_sweep_and_python_say_once_how_the_file_was_read(data, encoder, caplog):
    Path("pipeline.toml").write_text(f"{TASK_TOML}[encoders.main]\nmodel = '{encoder}'\n[heads.linear]")
    over = "--over", "heads.linear.penalty=0.1,1"
    assert printed("sweep", "pipeline.toml", *over, "--threads", 1).stderr.count("read as format 1") == 1
    with caplog.at_level(logging.INFO, "embedpipe"):
        library.run("pipeline.toml", threads=1)
    assert caplog.text.count("read as format 1") == 1


def test_an_override_of_a_head_that_no_task_selects_gets_a_note(data):
    Path("pipeline.toml").write_text(f"version = 1\n{TASK_TOML}[heads.linear]")
    overrides = "--set", "heads.mlp.epochs=2", "--set", "heads.linear.penalty=1"
    (note,) = printed("status", "pipeline.toml", *overrides).stderr.splitlines()
    assert note.startswith("heads.mlp.epochs has no effect")


def test_init_writes_the_pipeline_of_train_and_its_hints_are_true(data):
    embedpipe("init", data, "--text", "text", "--label", "label")
    text = Path("pipeline.toml").read_text()
    assert tomllib.loads(text)["version"] == 2
    kind = {"tasks.label.kind": "classify"}
    assert from_file(text) == from_python(kind)
    uncommented = text.replace("# [encoders.main.finetune]\n# epochs", "[encoders.main.finetune]\nepochs")
    assert from_file(uncommented) == from_python(kind | {"encoders.main.finetune": {}})


@pytest.mark.parametrize(
    ("key", "expected"),
    [
        ("encoders.main.prefix", ""),
        ("encoders.main.model", DEFAULT_ENCODER),
        ("encoders.main.revision", "main"),
        ("encoders.main.finetune", None),
        ("tasks.label.group", ""),
        ("tasks.label.extra", []),
        ("tasks.label.separator", "auto"),
        ("tasks.label.quote", "none"),
        ("tasks.label.relabel.spam", ""),
        ("heads.forest.max_features", "all"),
        ("stacking", "none"),
        ("tracking.mlflow", ""),
    ],
)
def test_none_means_not_set_or_off(key, expected):
    assert value_at(from_python({key: None}), key) == expected


def test_none_turns_off_every_key_that_can_be_off_and_gives_the_others_their_default():
    # These are tested above, required, or resolved to a path.
    special = {"prefix", "quote", "max_features", "train", "text", "label", "data_dir"}
    for key, section in all_keys():
        name = key.rpartition(".")[2]
        if name not in special:
            field = section.model_fields[name]
            (expected,) = choices(field.annotation) & {"none", "all"} or [field.default]
            assert value_at(from_python({key: None}), key) == expected, key


def test_none_means_the_same_inside_a_dict():
    document = {
        "tasks": {"label": TASK | {"valid": None, "where": {"language": None}}, "unused": None},
        "encoders": {"main": {"prefix": None, "finetune": None}},
        "heads": {"forest": None},
    }
    assert validate(document, Path(), "") == from_python({"encoders.main.prefix": ""})
    assert frozen_encoder({}, [("prefix", None)]).known_prefix == ""
    with pytest.raises(InputError, match=r"tasks\.label\.train is missing"):
        from_python({"tasks.label.train": None})


@pytest.mark.parametrize("name", ["model", "file", "train", "valid", "corrections", "data_dir"])
def test_a_value_that_names_a_file_is_a_path_only_under_a_path_key(name):
    Path("bert").touch()
    where = f"tasks.label.where.{name}"
    relabel = f"tasks.label.relabel.{name}"
    typed = from_file(f"version = 2\n{TASK_TOML}", f"{where}=bert", f"{relabel}=bert")
    assert typed == from_python({where: ["bert"], relabel: "bert"})
    assert typed.tasks["label"].where == {name: ["bert"]}
    assert typed.tasks["label"].relabel == {name: "bert"}
    with pytest.raises(InputError, match="Did you mean 'label'"):
        from_file(TASK_TOML, f"tasks.lable.where.{name}=bert")


@pytest.mark.parametrize(
    "key",
    [
        "data_dir",
        "tasks.label.train",
        "tasks.label.valid",
        "tasks.label.corrections",
        "tasks.label.augment.model",
        "encoders.main.model",
        "encoders.main.adapt.file",
    ],
)
def test_a_path_in_an_override_starts_from_the_current_folder(key):
    Path("2024").mkdir()
    adapt = {"file": "more.csv", "text": "text"}
    document = {"tasks": {"label": TASK}, "encoders": {"main": {"adapt": adapt}}}
    pipeline = validate(document, Path("elsewhere"), "", [f"{key}=2024"])
    assert value_at(pipeline, key) == str(Path("2024").resolve())


def test_a_pickle_hides_only_the_values_of_path_keys(tmp_path):
    filters = {"tasks.label.where.file": "/var/log/app", "tasks.label": {"relabel": {"model": "/a/b"}}}
    assert without_paths({"settings": filters})["settings"] == filters
    paths = {"encoders.main.model": str(tmp_path), "tasks.label": {"augment": {"model": tmp_path}}}
    state = without_paths({"settings": paths})
    assert str(tmp_path).encode() not in pickle.dumps(state)
    assert with_paths(state)["settings"] == paths


def test_a_task_may_be_ordinal():
    task = from_python({"tasks.label.kind": "ordinal", "tasks.label.metric": "qwk"}).tasks["label"]
    assert (task.kind, task.metric) == ("ordinal", "qwk")


def test_the_kinds_can_be_imported_without_pydantic():
    code = "import sys; from embedpipe.config import Kind; sys.exit('pydantic' in sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True)


def test_every_key_has_a_description_that_ends_as_a_sentence():
    for key, section in all_keys():
        assert section.key_descriptions()[key.rpartition(".")[2]].endswith("."), key
