"""Queues requests and runs them in batches. Knows no transport and no runtime."""
