"""Where ONNX Runtime keeps its exceptions, for programs that import Castiron in its place."""
