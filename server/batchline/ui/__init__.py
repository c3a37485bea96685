"""The web page, and the API reference. Both work offline."""
