"""`absa-fl serve`: a model behind HTTP."""
