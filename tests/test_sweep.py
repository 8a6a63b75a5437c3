from pathlib import Path
from xml.etree import ElementTree

import pytest
from support import codes, embedpipe, read_csv

from embedpipe.evaluation.plot import Point, frontier, is_sweep_plot, score_against_cost
from embedpipe.evaluation.report.charts import BLUE


@pytest.fixture
def pipeline(data, encoder):
    Path("p.toml").write_text(
        f'[tasks.topic]\ntrain = "{data}"\ntext = "text"\nlabel = "label"\n'
        f'[encoders.main]\nmodel = "{encoder}"\n[heads.forest]\ntrees = 5\n'
    )
    return "p.toml"


@pytest.mark.slow
def test_a_grid_shares_stages_and_gives_what_run_gives(pipeline):
    over = "--over", "encoders.main.pooling=mean,cls", "--over", "heads.forest.max_features=sqrt, 0.5"
    result = embedpipe("sweep", pipeline, *over, "--out", "grid.csv")
    runs = result["runs"]
    settings = [tuple(run["settings"].values()) for run in runs]
    assert settings == [("mean", "sqrt"), ("mean", 0.5), ("cls", "sqrt"), ("cls", 0.5)]
    assert [run["encoded"] for run in runs] == [150, 0, 150, 0]
    last = "--set", "encoders.main.pooling=cls", "--set", "heads.forest.max_features=0.5"
    assert embedpipe("run", pipeline, *last, "--artifacts", "fresh")["tasks"] == runs[3]["tasks"]
    assert [float(row["topic.accuracy"]) for row in read_csv("grid.csv")] == [
        run["tasks"]["topic"]["metrics"]["accuracy"] for run in runs
    ]
    points = ElementTree.parse(result["plot"]).find(".//*[@id='runs of topic.accuracy']")
    assert len(points.findall(".//{*}use")) == 4


@pytest.mark.filterwarnings("error:Glyph")
def test_values_may_be_lists_and_any_text(pipeline):
    over = "--over", "features.pair=[concat,cosine],sum", "--over", 'encoders.main.prefix="<a, b> & $x^$ 漢"'
    result = embedpipe("sweep", pipeline, *over)
    assert [run["settings"]["features.pair"] for run in result["runs"]] == [["concat", "cosine"], "sum"]
    assert '"<a, b> & $x^$ 漢"' in "".join(ElementTree.parse(result["plot"]).getroot().itertext())


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--over", "heads.forest.trees=5,many"], "trees is 'many'"),
        (["--over", "heads.forest.tres=5"], "Did you mean 'trees'"),
        (["--over", "seed"], "not KEY=V1,V2"),
        (["--over", "seed=1", "--out", "data.csv"], "would destroy it"),
        (["--over", "tasks.topic.train=data.csv,b.csv", "--out", "b.csv"], "would destroy it"),
        (["--over", "encoders.main.adapt={file='b.csv',text='a'}", "--out", "b.csv"], "would destroy it"),
        (["--over", "tasks.topic.train=data.csv,b.csv"], "b.csv does not exist"),
        (["--over", "tasks.topic.label=label,lable"], "no column 'lable'"),
        (["--over", "heads.mlp.learning_rate=true"], "expected a number"),
    ],
)
def test_a_mistake_shows_before_any_run(pipeline, options, message):
    assert message in embedpipe("sweep", pipeline, *options, code=2)
    assert not Path("artifacts/embed").exists()


@pytest.mark.slow
def test_a_run_that_fails_costs_only_its_own_row(pipeline):
    sweep = "sweep", pipeline, "--set", "tasks.topic.heads=[forest,mlp]"
    result = embedpipe(*sweep, "--over", "heads.mlp.learning_rate=0.001,1e30,0.01")
    assert [bool(row["topic.accuracy"]) for row in read_csv(result["table"])] == [True, False, True]
    assert "run_failed" in codes(result)
    assert "diverged" in embedpipe(*sweep, "--over", "heads.mlp.learning_rate=1e30", code=2)


@pytest.mark.slow
def test_a_stage_can_be_swept_off(pipeline):
    over = "--over", "encoders.main.finetune=none,{epochs=1}", "--over", "encoders.main.prefix=it's,that's"
    assert [run["encoded"] for run in embedpipe("sweep", pipeline, *over)["runs"]] == [150] * 4
    assert len(list(Path("artifacts/finetune").glob("*/*/encoder"))) == 2


def test_a_plot_of_an_earlier_release_is_replaced(pipeline):
    Path("grid.svg").write_text("<svg><text>seconds that the run's stages took to build</text></svg>")
    embedpipe("sweep", pipeline, "--over", "seed=0", "--out", "grid.csv")
    assert "1: seed = 0" in Path("grid.svg").read_text(encoding="utf-8")


def test_a_plot_with_no_scores_is_still_recognised():
    assert is_sweep_plot(score_against_cost({}, ["seed = 0"]))
    assert not is_sweep_plot(b"<svg/>")


def test_the_frontier_has_the_runs_that_no_cheaper_one_matches():
    points = [Point(1, 9.0, 0.8), Point(2, 1.0, 0.5), Point(3, 5.0, 0.5), Point(4, 9.0, 0.7)]
    assert [point.run for point in frontier(points)] == [2, 1]


@pytest.mark.parametrize(("metric", "blue_points"), [("accuracy", 1), ("rmse", 2)])
def test_a_costlier_run_with_a_lower_value_is_on_the_frontier_only_for_a_loss(metric, blue_points):
    svg = score_against_cost({f"topic.{metric}": [Point(1, 1.0, 0.9), Point(2, 2.0, 0.5)]}, ["a", "b"])
    points = ElementTree.fromstring(svg).find(f".//*[@id='runs of topic.{metric}']")
    assert sum(f"fill: {BLUE}" in part.get("style", "") for part in points.iter()) == blue_points
