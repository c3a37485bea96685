"""Pipelines: graphs of models, which are themselves models."""
