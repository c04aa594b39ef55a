"""`absa-fl data suggest`: a sample of texts to label, with a model's marks filled in."""
