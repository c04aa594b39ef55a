"""`absa-fl insights`: what customers talk about, what is changing, and where."""
