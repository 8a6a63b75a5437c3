"""Permutation importance: how much worse the score gets when a block or an extra column is shuffled."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import hstack

from embedpipe.evaluation.evaluation import Evaluation
from embedpipe.evaluation.report.content import Importance
from embedpipe.features import blocks
from embedpipe.model.extra_features import ExtraFeatures
from embedpipe.pipeline import results
from embedpipe.pipeline.files import Inputs
from embedpipe.pipeline.results import HEAD, VALID
from embedpipe.tables.extras import field_positions

_MAX_ROWS_SHUFFLED = 1500
Spans = dict[str, slice]  # by block, the columns to shuffle


def importances(inputs: Inputs, evaluation: Evaluation) -> list[Importance]:
    valid_rows = len(inputs.load(VALID.labels))
    if not valid_rows:
        return []
    blend = inputs.load(results.BLEND).pruned()
    ensemble = blend.ensemble(lambda name: inputs.path(HEAD.within(name)))
    rng = np.random.default_rng(0)
    rows = np.sort(rng.permutation(valid_rows)[:_MAX_ROWS_SHUFFLED])
    sources = blocks.take(VALID.load_sources(inputs), rows)
    evaluation = evaluation.take(rows)

    def importance(title: str, spans: Spans) -> Importance:
        order = rng.permutation(len(rows))
        shuffled = {block: _shuffled(block, sources, span, order) for block, span in spans.items()}
        outputs = ensemble.predict(sources | shuffled)
        drop = (evaluation.score or 0) - (evaluation.with_outputs(outputs).score or 0)
        return Importance(title, evaluation.metric.sign * drop)

    found = [
        importance(blocks.title_of(block), {block: slice(None)})
        for block in blend.all_blocks
        if not blocks.is_extra(block) and block not in map(blocks.predictions_of, blend.weights)
    ]
    if any(map(blocks.is_extra, blend.all_blocks)):
        found += [importance(title, spans) for title, spans in _extra_spans(inputs, sources)]
    return sorted(found, key=lambda importance: -importance.loss)


def _extra_spans(inputs: Inputs, sources: blocks.Sources) -> Iterator[tuple[str, Spans]]:
    """The title of each extra column or field, and all the features that come from it."""
    columns = inputs.load(results.EXTRA_COLUMNS)
    path = inputs.path(results.EXTRA_FEATURES)
    spans = (ExtraFeatures.load(path) if path.exists() else ExtraFeatures()).spans(columns)
    text_spans = [own for column, own in zip(columns, spans, strict=True) if column.kind == "text"]
    for block in filter(blocks.is_extra_vectors, sources):
        width = sources[block].shape[1] // len(text_spans)
        for index, own in enumerate(text_spans):
            own[block] = slice(index * width, (index + 1) * width)
    for position, column in enumerate(columns):
        if not column.compared_as:
            yield f"Column {column.name}", spans[position]
    for position in field_positions(columns):
        yield f"Column {columns[position].name} against {columns[position + 1].name}", spans[position]


def _shuffled(block: str, sources: blocks.Sources, span: slice, order: NDArray[np.int64]) -> Any:
    matrix: Any = sources[block] if block in sources else blocks.assemble([block], sources)[0]
    start, stop, _ = span.indices(matrix.shape[1])
    parts = [matrix[:, :start], matrix[order][:, start:stop], matrix[:, stop:]]
    return hstack(parts, format="csr") if block in blocks.SPARSE else np.hstack(parts)
