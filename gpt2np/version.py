"""Which gpt2np this is. Work that is resumed or spread over machines must all come from the same one."""

import functools
import hashlib
from pathlib import Path

VERSION = "0.3.0"


@functools.cache
def exact_version() -> str:
    """The version with a hash of the source, because two checkouts of one version may compute differently."""
    digest, package = hashlib.sha256(), Path(__file__).parent
    for path in sorted(package.rglob("*.py"), key=Path.as_posix):
        digest.update(path.read_bytes().replace(b"\r\n", b"\n"))
    return f"{VERSION}+{digest.hexdigest()[:12]}"
