"""Using a trained model: results, explanations, summaries and their output."""
