"""`absa-fl distill`: a small student learns a teacher's answers about unlabelled text."""
