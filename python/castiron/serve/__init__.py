"""Serves an engine on Ray Serve, with dynamic batching, over the KServe v2 HTTP protocol."""

from .deployment import application, start

__all__ = ["application", "start"]
