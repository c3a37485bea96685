"""Tensors and requests to and from bytes, in every form that the Open Inference Protocol has."""
