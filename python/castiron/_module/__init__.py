"""Holds the native module, as deep in the package as the program is, so that both find NVRTC alike."""
