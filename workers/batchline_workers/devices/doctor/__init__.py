"""Finds out which devices work, and what is missing for those that don't."""
