"""The public API's docstrings describe every parameter, and their examples run."""

import doctest
import inspect
import re
import shutil

import pytest
from support import ROOT

import embedpipe
from embedpipe.api.models import Model
from embedpipe.encoder import hub


def public_objects():
    """Each public function and class, and each public method that is ours and not scikit-learn's."""
    for public in [*(getattr(embedpipe, name) for name in embedpipe.__all__), Model]:
        yield public.__name__, public
        if inspect.isclass(public):
            for name, method in inspect.getmembers(public, inspect.isfunction):
                if not name.startswith("_") and method.__module__.startswith("embedpipe"):
                    yield f"{public.__name__}.{name}", method


PUBLIC = dict(public_objects())


def sections(public):
    _, *parts = re.split(r"^(\w+)\n-{3,}\n", inspect.getdoc(public), flags=re.MULTILINE)
    return dict(zip(parts[::2], parts[1::2], strict=True))


def test_the_methods_are_found():
    assert {"Model.predict", "Embedder.transform", "TextRegressor.fit", "TextClassifier.save"} <= set(PUBLIC)


@pytest.mark.parametrize("name", PUBLIC)
def test_a_docstring_has_every_parameter_the_result_and_an_example(name):
    public = PUBLIC[name]
    found = sections(public)
    function = public.__init__ if inspect.isclass(public) else public
    if inspect.isfunction(function):
        signature = inspect.signature(function)
        described = re.findall(r"^(\w+) : .+\n {4}\S", found["Parameters"], re.MULTILINE)
        assert described == [parameter for parameter in signature.parameters if parameter != "self"]
        assert ("Returns" in found) == (signature.return_annotation is not None)
    assert ("Attributes" in found) or not hasattr(public, "fit")
    assert ">>> " in found["Examples"]


@pytest.mark.slow
def test_every_example_runs(encoder, monkeypatch):
    monkeypatch.setattr(hub, "_download_model", lambda *_: encoder)
    monkeypatch.setattr("embedpipe.api.context.usable_cores", lambda: 1)
    shutil.copytree(ROOT / "embedpipe/samples", ".", dirs_exist_ok=True)
    docstrings = {inspect.getdoc(public): name for name, public in PUBLIC.items()}  # an inherited one, once
    runner = doctest.DocTestRunner()
    report = []
    # The example of `run` comes first, as it writes the model that others load.
    for docstring, name in sorted(docstrings.items(), key=lambda item: item[1] != "run"):
        runner.run(doctest.DocTestParser().get_doctest(docstring, {}, name, None, None), out=report.append)
    assert runner.tries > len(docstrings)
    assert not runner.failures, "".join(report)
