"""Compiles digits.onnx, and classifies handwritten digits with it."""

import argparse

import castiron
import numpy as np

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("model", help="digits.onnx")
parser.add_argument("samples", help="a file in which each line is a label and 64 pixels")
arguments = parser.parse_args()

samples = np.loadtxt(arguments.samples, dtype=np.float32, ndmin=2)
labels, images = samples[:, 0], samples[:, 1:].reshape(-1, 1, 8, 8)

engine = castiron.compile(arguments.model)
right = np.count_nonzero(engine(images)["logits"].argmax(axis=1) == labels)
print(f"accuracy {right / len(labels):.1%} ({right} of {len(labels)} held-out digits, on {engine.device})")
