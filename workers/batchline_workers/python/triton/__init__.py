"""Runs models that were written for Triton's Python backend. Only a child process imports this."""
