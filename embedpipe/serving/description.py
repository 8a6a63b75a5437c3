"""What the server says of itself: `/info`, and an OpenAPI document that fits the model that is served."""

from typing import Any

from embedpipe import __version__
from embedpipe.model.manifest import SavedTask
from embedpipe.serving import limits
from embedpipe.serving.bodies import RequestOptions
from embedpipe.serving.served_model import ServedModel

Schema = dict[str, Any]
_TEXT: Schema = {"type": ["string", "null"]}
_CELL: Schema = {"type": ["string", "number", "boolean", "null"]}
_ERRORS = {
    400: "The body is not JSON or is nested too deeply, or the Host header is foreign.",
    401: "The token is missing or wrong.",
    408: "The body did not arrive in time.",
    413: "The body has too many bytes or rows.",
    422: "The body does not suit the model, or asks for a promise that the model cannot keep.",
    429: "The queue is full.",
}


def info(model: ServedModel) -> dict[str, Any]:
    tasks = {
        name: {
            "kind": saved.task.kind,
            "classes": saved.task.classes,
            "columns": saved.columns,
            "metrics": saved.task.metrics,
            "escalate": model.escalated_shares[name],
        }
        for name, saved in model.tasks.items()
    }
    described: dict[str, Any] = {"digest": model.manifest.digest, "embedpipe": __version__, "tasks": tasks}
    if len(tasks) == 1:
        (task,) = tasks.values()
        described |= {"classes": task["classes"], "columns": task["columns"]}
    return described


def openapi(model: ServedModel, needs_token: bool) -> Schema:
    predict_bodies = []
    mlflow_bodies = []
    for name, saved in model.tasks.items():
        options = _options(saved, explains=model.escalated_shares[name] is None)
        needed = ["task"] if len(model.tasks) > 1 else []
        records = _list_of(
            {"type": "object", "properties": dict.fromkeys(saved.columns, _CELL), "required": saved.columns}
        )
        forms = {"rows": records} | ({} if saved.extra_columns else {"texts": _list_of(_plain_text(saved))})
        predict_bodies += [_object({key: rows, **options}, [key, *needed]) for key, rows in forms.items()]

        cells = {
            "type": "array",
            "items": _CELL,
            "minItems": len(saved.columns),
            "maxItems": len(saved.columns),
        }
        split = {
            "type": "object",
            "properties": {"columns": {"const": saved.columns}, "data": _list_of(cells)},
            "required": ["columns", "data"],
        }
        mlflow_forms = {
            "dataframe_split": split,
            "dataframe_records": records,
            "inputs": {"anyOf": list(forms.values())},
        }
        for key, rows in mlflow_forms.items():
            mlflow_bodies.append(
                _object({key: rows, "params": _object(options, needed)}, [key, "params"] if needed else [key])
            )

    warning = _object({"code": {"type": "string"}, "message": {"type": "string"}}, ["code", "message"])
    answer = {
        "predictions": {
            "type": "array",
            "items": {"type": "object", "additionalProperties": _CELL, "required": ["prediction"]},
        },
        "warnings": {"type": "array", "items": warning},
    }
    probe: Schema = _operation("Whether the model can answer.", _json({"type": "object"}), [400]) | {
        "security": []
    }
    paths = {
        "/predict": {
            "post": _operation(
                "The columns that `embedpipe score` would add to each row.",
                _json(_object(answer | {"model": {"type": "string"}}, ["predictions", "model"])),
                list(_ERRORS),
                _json({"anyOf": predict_bodies}),
            )
        },
        "/invocations": {
            "post": _operation(
                "The same, for a request in one of MLflow's forms.",
                _json(_object(answer, ["predictions"])),
                list(_ERRORS),
                _json({"anyOf": mlflow_bodies}) | {"text/csv": {"schema": {"type": "string"}}},
            )
        },
        "/health": {"get": probe},
        "/ping": {"get": probe},
        "/info": {
            "get": _operation(
                "The tasks, classes, columns and digest.", _json({"type": "object"}), [400, 401]
            )
        },
        "/metrics": {
            "get": _operation(
                "Counters for Prometheus.", {"text/plain": {"schema": {"type": "string"}}}, [400, 401]
            )
        },
    }
    document: Schema = {
        "openapi": "3.1.0",
        "info": {"title": "embedpipe", "version": __version__},
        "paths": paths,
    }
    if needs_token:
        document["components"] = {"securitySchemes": {"token": {"type": "http", "scheme": "bearer"}}}
        document["security"] = [{"token": []}]
    return document


def _options(saved: SavedTask, explains: bool) -> dict[str, Schema]:
    """The options that apply to this task."""
    options = RequestOptions.model_json_schema()["properties"]
    options["task"] = {"enum": [saved.name, None], "description": options["task"]["description"]}
    if not saved.task.classes:
        del options["top_k"], options["target_accuracy"]
    if not explains:
        del options["explain"]
    return options


def _plain_text(saved: SavedTask) -> Schema:
    if saved.task.columns.is_pair:
        return {"type": "array", "items": _TEXT, "minItems": 2, "maxItems": 2}
    return _TEXT


def _operation(summary: str, content: Schema, errors: list[int], body: Schema | None = None) -> Schema:
    error = _json(_object({"error": {"type": "string"}}, ["error"]))
    responses = {"200": {"description": summary, "content": content}}
    responses |= {str(status): {"description": _ERRORS[status], "content": error} for status in errors}
    operation: Schema = {"summary": summary, "responses": responses}
    if body:
        operation["requestBody"] = {"required": True, "content": body}
    return operation


def _object(properties: dict[str, Schema], required: list[str]) -> Schema:
    return {"type": "object", "properties": properties, "required": required, "additionalProperties": False}


def _list_of(rows: Schema) -> Schema:
    return {"type": "array", "items": rows, "maxItems": limits.MAX_ROWS}


def _json(schema: Schema) -> Schema:
    return {"application/json": {"schema": schema}}
