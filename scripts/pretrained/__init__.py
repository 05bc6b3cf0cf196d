"""Checks Castiron against PyTorch and ONNX Runtime on pretrained models and real input."""
