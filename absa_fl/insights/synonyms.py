"""English words that mean one thing in nearly every kind of review.

A small encoder splits "ambiance" into pieces and files it under food, and may part "waiter" from
"staff". Words with a second meaning, such as "server" and "charge", are left to the encoder.
"""

from absa_fl.insights.spelling import term_key

_SETS = (
    "staff, personnel, employee, staff member, wait staff, waiter, waitress, hostess, bartender, "
    "barista, cashier, clerk, receptionist",
    "price, pricing, priced, cost, price tag, value for money",
    "atmosphere, ambiance, ambience, vibe",
    "delivery, shipping, shipment",
)
_FIRST = {term_key(term): term_key(one.split(",")[0]) for one in _SETS for term in one.split(",")}


def sense_key(term: str) -> str:
    """Return what all spellings and listed synonyms of a term have in common."""
    key = term_key(term)
    return _FIRST.get(key, key)
