"""Names the reviews behind one number, in the form that the page's script looks them up by."""

import json
from dataclasses import asdict, dataclass, replace

from absa_fl.insights.findings import Finding


@dataclass(frozen=True)
class Query:
    """The reviews that meet every condition that is set. All numbers are places in the result."""

    theme: int | None = None
    group: int | None = None
    other_groups: bool = False  # It wants every group but that one.
    periods: tuple[int, int] | None = None  # The first, and the one after the last.
    other_periods: bool = False  # It wants the dated reviews outside those.
    polarity: int | None = None
    phrase: int | None = None  # Among the theme's praise, and then its complaints.
    review: int | None = None
    no_theme: bool = False

    @classmethod
    def of(cls, finding: Finding) -> tuple["Query", "Query"]:
        """Return the queries for a finding's own reviews, and for those of its baseline."""
        window = finding.periods
        own = cls(
            finding.theme, finding.group, periods=(window.start, window.stop) if window else None
        )
        if finding.is_change:
            return own, replace(own, other_periods=True)
        return own, replace(own, other_groups=True)

    def attribute(self, count: int) -> str:
        """Return the conditions as JSON, with the `count` of reviews that meet them."""
        given = {
            key: one for key, one in asdict(self).items() if one is not None and one is not False
        }
        return json.dumps(given | {"count": count}, separators=(",", ":"))
