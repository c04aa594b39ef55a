"""The Jinja templates that lie beside a package's modules."""

from jinja2 import Environment, PackageLoader, StrictUndefined


def templates_of(package: str, escape: bool = True) -> Environment:
    """Return the templates' environment. With `escape`, values stay text in HTML and SVG."""
    return Environment(
        loader=PackageLoader(package, ""),
        autoescape=escape,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
    )
