"""The vocabulary that every layer shares, and the codecs between it and bytes."""
