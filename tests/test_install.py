"""What pip gives someone who has no checkout."""

import ast
import os
import re
import shutil
import subprocess
import sys
import sysconfig
import tomllib
import venv
from importlib.metadata import packages_distributions
from pathlib import Path

import pytest
from support import ROOT, read_csv

PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
# Each extra's package, and the only files that may import it.
OPTIONAL = {
    "ray": "cluster ray_pool ray_worker",
    "prometheus_client": "app metrics",
    "starlette": "access app",
    "uvicorn": "server",
    "usearch": "indexed",
    "mlflow": "tracking",
    "wandb": "tracking",
}


def run(*command, **options):
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.mark.slow
@pytest.mark.parametrize("source", ["wheel", "git"])
def test_an_install_trains_and_scores_outside_the_checkout(source, encoder):
    """The new environment borrows its dependencies from this one."""
    shutil.copytree(ROOT / "embedpipe", "project/embedpipe", ignore=shutil.ignore_patterns("__pycache__"))
    for name in "pyproject.toml", "README.md", ".gitignore":
        shutil.copy(ROOT / name, "project")
    venv.create("env")
    (packages,) = Path("env").glob("lib/*/site-packages")
    (packages / "borrowed.pth").write_text(sysconfig.get_path("purelib"))
    pip, alone = ("env/bin/python", "-m", "pip"), ("--no-deps", "--no-build-isolation", "--no-index")
    if source == "wheel":
        run(*pip, "wheel", *alone, "./project")
        (package,) = Path().glob("*.whl")
    else:
        for words in "init", "add .", "-c user.name=test -c user.email=test@example.com commit -m test":
            run("git", *words.split(), cwd="project")
        package = f"git+{Path('project').absolute().as_uri()}"
    run(*pip, "install", *alone, "--ignore-installed", "--no-compile", package)
    shutil.rmtree("project")
    assert str(packages) in run("env/bin/python", "-c", "import embedpipe; print(embedpipe.__file__)")
    assert (packages / "embedpipe/py.typed").exists()
    assert (packages / "embedpipe/labelling/page.js").exists()
    run("env/bin/embedpipe", "demo", "--encoder", encoder, "--threads", 1)
    assert all(row["prediction"] for row in read_csv("artifacts/demo/scored.csv"))


def imports():
    for path in ROOT.glob("embedpipe/**/*.py"):
        for node in ast.walk(ast.parse(path.read_text())):
            if isinstance(node, ast.Import):
                yield from ((path, alias.name) for alias in node.names)
            elif isinstance(node, ast.ImportFrom):
                yield from ((path, f"{node.module}.{alias.name}") for alias in node.names)


def test_every_import_is_public_and_of_a_declared_package():
    declared = {re.match(r"[\w-]+", each)[0] for each in PROJECT["dependencies"] if ">=" in each}
    providers = packages_distributions()
    for path, name in imports():
        top = name.partition(".")[0]
        if top in OPTIONAL:
            assert path.stem in OPTIONAL[top].split(), f"{path} needs {top}"
        elif top not in {"embedpipe", *sys.stdlib_module_names}:
            assert declared & {each.lower().replace("_", "-") for each in providers[top]}, f"{path}: {name}"
        assert top == "embedpipe" or "._" not in name, f"{path}: {name} is private"


def test_a_shell_can_complete_a_command():
    asked = {"_EMBEDPIPE_COMPLETE": "complete_bash", "COMP_WORDS": "embedpipe ma", "COMP_CWORD": "1"}
    assert run(sys.executable, "-m", "embedpipe", env=os.environ | asked).split() == ["match"]
