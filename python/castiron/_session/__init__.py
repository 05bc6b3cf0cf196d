"""Stands in for the Python interface of ONNX Runtime."""
