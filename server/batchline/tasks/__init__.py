"""Images and text in, labels and embeddings out: pipelines that are built around a model with no code."""
