"""`absa-fl adapt`: the shared model, one that is fine-tuned, and one that is trained alone."""
