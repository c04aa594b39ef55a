"""`absa-fl data suggest`: the texts most worth labelling, with a model's marks filled in."""
