"""`absa-fl insights`: what customers complain of, what that costs, and what is new."""
