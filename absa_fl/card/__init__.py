"""The model card: README.md in a model's folder, in Hugging Face's form."""
