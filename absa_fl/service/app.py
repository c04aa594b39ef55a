"""The service's routes: /predict, /mentions, /extract, /health, /metrics and the page."""

import asyncio
from collections.abc import Callable, Sequence
from concurrent.futures import Executor
from importlib.resources import files
from typing import Any

from fastapi import FastAPI, Request
from fastapi.responses import JSONResponse, PlainTextResponse
from fastapi.routing import APIRoute
from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4, generate_latest
from starlette.responses import Response
from starlette.routing import Route

from absa_fl._version import __version__
from absa_fl.config.manifest import check_finds_aspects
from absa_fl.core.errors import AbsaError
from absa_fl.core.text import templates_of
from absa_fl.data.categories import MOST_CATEGORIES
from absa_fl.data.rows import MAX_TEXT_CHARACTERS, NOT_IN_TEXT
from absa_fl.inference.results import NOT_LEARNT
from absa_fl.service import schema
from absa_fl.service.access import Access
from absa_fl.service.batcher import PROBE, Batcher, Item, Result, ServedModel, result_characters
from absa_fl.service.limits import (
    MAX_ASPECT_CHARACTERS,
    MAX_ITEMS,
    MAX_SPELLINGS,
    Limits,
    Refusal,
    client_left,
)
from absa_fl.service.mentions import INSIDE_LONGER, JudgedMentions
from absa_fl.service.middleware import BodyReader, Guard, Metrics

_PAGE_HEADERS = {
    "Content-Security-Policy": "default-src 'none'; script-src 'self'; style-src 'self'; "
    "connect-src 'self'; img-src data:; base-uri 'none'; form-action 'none'; "
    "frame-ancestors 'none'",
    "X-Content-Type-Options": "nosniff",
    "Cache-Control": "no-cache",  # The next model on this port may need another page.
}
# The page knows these, so that it can say which field to shorten.
_PAGE_LIMITS = {
    "review": MAX_TEXT_CHARACTERS,
    "name": MAX_ASPECT_CHARACTERS,
    "aspects": MAX_SPELLINGS,
    "categories": MOST_CATEGORIES,
    "mentions": MAX_ITEMS,
}
# How the page words a result's `skipped` or `note`.
_PAGE_REASONS = {
    NOT_LEARNT: "The review does not have this word.",
    NOT_IN_TEXT: "The review does not have this word, so it was judged as a whole.",
    INSIDE_LONGER: "The review has it only as part of a longer aspect.",
    "no text": "The review has no words to read.",
}


def create_app(
    model: ServedModel, worker: Executor, access: Access, limits: Limits, batches_at_once: int = 1
) -> FastAPI:
    """Return the app, whose `model` runs on the `worker`'s threads."""
    metrics, bodies = Metrics(), BodyReader(limits)
    batcher, finds_aspects = Batcher(model.answer, limits, metrics), bool(model.extraction)
    reads_categories = bool(model.extraction and model.extraction.reads_categories)

    app = FastAPI(
        title="absa-fl",
        summary="Aspect-based sentiment analysis.",
        version=__version__,
        lifespan=lambda _: batcher.running(worker, batches_at_once),
        docs_url=None,  # These two pages load their scripts from other hosts.
        redoc_url=None,
        redirect_slashes=False,
        generate_unique_id_function=lambda route: route.name,
    )
    app.router.route_class = _DirectRoute

    async def answer(request: Request, kind: type[schema.AnyRequest]) -> Response:
        batcher.queue.check_room()  # Under overload, a refusal should cost next to nothing.
        items = schema.parse(await bodies.read(request), kind).items()
        if not reads_categories and any(map(_has_categories, items)):
            raise Refusal(
                409,
                "This model has not learnt to read categories. Send none, or serve the model "
                "`base` or one that starts from it.",
            )
        results = await _results_unless_client_leaves(request, batcher, items)
        if sum(map(result_characters, results)) > limits.result_characters:
            raise Refusal(
                413,
                f"The results would have over {limits.result_characters:,} characters, as each "
                "opinion repeats its sentence. Send fewer texts, or divide very long sentences.",
            )
        return JSONResponse(
            {"results": [entry for result in results for entry in _entries(result)]}
        )

    @app.post(
        "/predict",
        response_model=schema.PredictResponse,
        responses=schema.error_responses(schema.REFUSALS),
        openapi_extra=schema.request_body(schema.PredictRequest),
    )
    async def predict(request: Request) -> Response:
        """Judge the polarity of each input's aspect. There is one result for each, in order."""
        return await answer(request, schema.PredictRequest)

    @app.post(
        "/mentions",
        response_model=schema.MentionsResponse,
        responses=schema.error_responses(schema.REFUSALS),
        openapi_extra=schema.request_body(schema.MentionsRequest),
    )
    async def mentions(request: Request) -> Response:
        """Judge every mention of the named aspects in one text, from left to right."""
        return await answer(request, schema.MentionsRequest)

    @app.post(
        "/extract",
        response_model=schema.ExtractResponse,
        responses=schema.error_responses(schema.EXTRACT_REFUSALS),
        openapi_extra=schema.request_body(schema.ExtractRequest),
    )
    async def extract(request: Request) -> Response:
        """Find each text's opinions, with their polarities, aspects, words and categories."""
        try:
            check_finds_aspects(model.extraction)
        except AbsaError as error:
            raise Refusal(409, f"{error} Or name them in a request to /predict.") from None
        return await answer(request, schema.ExtractRequest)

    @app.head("/health", include_in_schema=False)
    @app.get(
        "/health",
        response_model=schema.Health,
        responses=schema.error_responses({503: "The model fails."}),
    )
    async def health(_: Request) -> Response:
        """Say whether the model works. A full queue is no fault."""
        if batcher.failed:  # One request may have been the cause, or a device that is now lost.
            try:
                await batcher.results([PROBE])
            except Refusal:
                raise Refusal(503, "The model fails. The service's log has the cause.") from None
        return JSONResponse({"status": "ok", "finds_aspects": finds_aspects})

    @app.get("/metrics", name="metrics", response_class=PlainTextResponse)
    async def prometheus_metrics(_: Request) -> Response:
        """Give the metrics in Prometheus's text format."""
        return Response(generate_latest(metrics.registry), media_type=CONTENT_TYPE_PLAIN_0_0_4)

    app.router.routes.extend(_page_routes(finds_aspects, reads_categories, bool(access.token)))
    paths = {route.path for route in app.routes if isinstance(route, Route)}
    app.add_middleware(Guard, access, metrics, paths)
    schema.complete_openapi(app, bool(access.token))
    return app


class _DirectRoute(APIRoute):
    """A route from a `Request` to a `Response`, which spares FastAPI's search for dependencies."""

    def get_route_handler(self) -> Callable[..., Any]:
        return self.endpoint


def _entries(result: Result) -> list[dict[str, Any]]:
    """Return what one item adds to the `results` of its response."""
    return result.results() if isinstance(result, JudgedMentions) else [result.to_json()]


def _has_categories(item: Item) -> bool:
    return isinstance(item, schema.Review) and bool(item.listed and item.listed.categories)


async def _results_unless_client_leaves(
    request: Request, batcher: Batcher, items: Sequence[Item]
) -> list[Result]:
    """Return the items' results. If their client leaves first, the model is spared the rest."""
    results = asyncio.create_task(batcher.results(items))
    leaving = asyncio.ensure_future(request.receive())  # Only a disconnect follows the body.
    try:
        await asyncio.wait([results, leaving], return_when=asyncio.FIRST_COMPLETED)
        if not results.done():
            raise client_left()
        return results.result()
    finally:
        results.cancel()
        leaving.cancel()


def _page_routes(finds_aspects: bool, reads_categories: bool, needs_token: bool) -> list[Route]:
    """Return the routes of the page on which one pastes a review and sees it marked."""
    template = templates_of("absa_fl.service").get_template("page.html.jinja")
    html = template.render(
        finds_aspects=finds_aspects,
        reads_categories=reads_categories,
        needs_token=needs_token,
        limits=_PAGE_LIMITS,
        reasons=_PAGE_REASONS,
    )
    folder = files("absa_fl.service")
    parts = {
        "/": (html.encode(), "text/html"),
        "/page.js": ((folder / "page.js").read_bytes(), "text/javascript"),
        "/page.css": ((folder / "page.css").read_bytes(), "text/css"),
    }
    return [
        Route(path, Response(content, headers=_PAGE_HEADERS, media_type=kind), methods=["GET"])
        for path, (content, kind) in parts.items()
    ]
