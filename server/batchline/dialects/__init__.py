"""Other servers' protocols. Each is an adapter at the edge."""
