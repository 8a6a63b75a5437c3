"""Label Studio's full JSON export, as the rows that its CSV export would have."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from embedpipe.tables.table import name_key


def needs_flattening(record: dict[str, Any], wanted: Sequence[str]) -> bool:
    is_task = isinstance(record.get("data"), dict) and isinstance(record.get("annotations"), list)
    return is_task and not set(map(name_key, wanted)) <= set(map(name_key, record))


def rows(tasks: Iterable[dict[str, Any]]) -> Iterator[dict[str, Any]]:
    """One for each annotation, with a column for each field of `data` and for each question."""
    for task in tasks:
        data = task.get("data")
        fields = {"id": task.get("id")} | (data if isinstance(data, dict) else {})
        done = [each for each in _objects(task.get("annotations")) if not each.get("was_cancelled")]
        for annotation in done or [{}]:
            yield fields | _answers(annotation)


def _answers(annotation: dict[str, Any]) -> dict[str, Any]:
    values: dict[str, list[Any]] = {}
    for result in _objects(annotation.get("result")):
        if "from_name" in result:
            values.setdefault(str(result["from_name"]), []).append(result.get("value"))
    return {question: found[0] if len(found) == 1 else found for question, found in values.items()}


def _objects(value: Any) -> list[dict[str, Any]]:
    return [item for item in value if isinstance(item, dict)] if isinstance(value, list) else []
