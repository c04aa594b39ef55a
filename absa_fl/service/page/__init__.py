"""The page on which one pastes a review and sees it marked."""

from importlib.resources import files

from starlette.responses import Response
from starlette.routing import Route

from absa_fl.data.rows import MAX_TEXT_CHARACTERS
from absa_fl.storage.templates import templates_of

_HEADERS = {
    "Content-Security-Policy": "default-src 'none'; script-src 'self'; style-src 'self'; "
    "connect-src 'self'; img-src data:; base-uri 'none'; form-action 'none'; "
    "frame-ancestors 'none'",
    "X-Content-Type-Options": "nosniff",
    "Cache-Control": "no-cache",  # The next model on this port may need another page.
}


def page_routes(finds_aspects: bool, needs_token: bool) -> list[Route]:
    template = templates_of(__name__).get_template("page.html.jinja")
    html = template.render(
        finds_aspects=finds_aspects, needs_token=needs_token, longest=MAX_TEXT_CHARACTERS
    )
    parts = {
        "/": (html, "text/html"),
        "/page.js": (_read("page.js"), "text/javascript"),
        "/page.css": (_read("page.css"), "text/css"),
    }
    return [
        Route(path, Response(content, headers=_HEADERS, media_type=kind), methods=["GET"])
        for path, (content, kind) in parts.items()
    ]


def _read(name: str) -> str:
    return files(__name__).joinpath(name).read_text(encoding="utf-8")
