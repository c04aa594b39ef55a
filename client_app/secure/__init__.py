"""A node in secure mode: it trains adapters, and sends its update only under masks."""
