"""`audit --out`: a dated page for a privacy officer. It has no script and loads nothing."""

from datetime import UTC, datetime
from pathlib import Path

from absa_fl._version import __version__
from absa_fl.audit import tables
from absa_fl.audit.results import TITLES, AuditReport
from absa_fl.config.settings import Settings
from absa_fl.storage.templates import templates_of


def render(report: AuditReport, settings: Settings, source: str, quote: bool) -> str:
    """Return the page. It holds no path, and unless asked to `quote`, no word of the data."""
    encoder = settings.model.encoder
    return (
        templates_of("absa_fl.audit")
        .get_template("page.html.jinja")
        .render(
            date=f"{datetime.now(UTC):%Y-%m-%d %H:%M} UTC",
            release=__version__,
            report=report,
            settings=settings,
            encoder="from a local folder" if Path(encoder).is_absolute() else encoder,
            source=source,
            quoted={TITLES[key]: one for key, one in report.leaks.items()} if quote else {},
            tables=tables,
        )
    )
