"""The parts of the OpenAPI description that FastAPI cannot derive.

The routes read their bodies themselves, to bound them, so FastAPI does not see their models.
"""

from typing import Any

from fastapi import FastAPI
from pydantic.json_schema import models_json_schema

from absa_fl.service.middleware import NEED_THE_TOKEN
from absa_fl.service.requests import AnyRequest, ExtractRequest, PredictRequest
from absa_fl.service.responses import Error

Responses = dict[int | str, dict[str, Any]]  # As FastAPI takes them.

_REFERENCE = "#/components/schemas/{model}"


def _errors(causes: dict[int, str]) -> Responses:
    return {status: {"model": Error, "description": cause} for status, cause in causes.items()}


REFUSALS = _errors(
    {
        400: "The body is not JSON.",
        401: "The token is missing or wrong.",
        403: "A service without a token was called under another name, or by another site.",
        408: "The body came too slowly.",
        413: "The body, a text, the number of items or the results are too large.",
        415: "The body is not declared as application/json, or is compressed.",
        422: "A key is missing or unknown, or a value has the wrong type.",
        500: "The service failed on this request.",
        503: "The queue is full. Retry-After says when to try again.",
    }
)
CANNOT_FIND = _errors({409: "This model cannot find aspects."})
UNHEALTHY = _errors({503: "The model fails."})


def takes(kind: type[AnyRequest]) -> dict[str, Any]:
    """Return the `openapi_extra` of a route whose body is of this `kind`."""
    schema = {"$ref": _REFERENCE.format(model=kind.__name__)}
    return {"requestBody": {"required": True, "content": {"application/json": {"schema": schema}}}}


def complete(app: FastAPI, has_token: bool) -> None:
    """Add the models of requests, and the token, to the description of a finished `app`."""
    description = app.openapi()
    _, requests = models_json_schema(
        [(PredictRequest, "validation"), (ExtractRequest, "validation")], ref_template=_REFERENCE
    )
    description["components"]["schemas"] |= requests["$defs"]
    if has_token:
        bearer = {"type": "http", "scheme": "bearer"}
        description["components"]["securitySchemes"] = {"token": bearer}
        for path in NEED_THE_TOKEN:
            for operation in description["paths"][path].values():
                operation["security"] = [{"token": []}]
