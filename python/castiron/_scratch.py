import contextlib
import os
import pathlib
import tempfile
from collections.abc import Iterator


@contextlib.contextmanager
def scratch_file(content: bytes = b"", prefix: str = "plan-") -> Iterator[pathlib.Path]:
    """A temporary file that only this process deletes. A forked child would delete one of tempfile's own."""
    owner = os.getpid()
    descriptor, name = tempfile.mkstemp(prefix=prefix)
    os.close(descriptor)
    path = pathlib.Path(name)
    try:
        path.write_bytes(content)
        yield path
    finally:
        if os.getpid() == owner:
            path.unlink()
