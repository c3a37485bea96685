"""A model, from its path to being served."""
