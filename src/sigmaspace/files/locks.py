"""Locks between processes, which die with their holder."""

import errno
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from filelock import FileLock, SoftFileLease

#: On a file system without locks, a lock that has not been renewed for this long is free.
LEASE_SECONDS = 30.0
NO_LOCKS = (errno.ENOSYS, errno.ENOLCK, errno.EOPNOTSUPP)
#: filelock's timeout for waiting as long as it takes.
FOREVER = -1


@contextmanager
def lock(path: Path, wait: bool = True) -> Iterator[None]:
    """Hold a lock that dies with this process. If another holds it and `wait` is false, raise TimeoutError."""
    with ExitStack() as stack:
        try:
            stack.enter_context(FileLock(path, blocking=wait, fallback_to_soft=False))
        except OSError as error:
            if error.errno not in NO_LOCKS:
                raise
            # Only waiting out a whole lease shows that its holder on another machine has died.
            timeout = FOREVER if wait else 1.5 * LEASE_SECONDS
            stack.enter_context(SoftFileLease(f"{path}.lease", lease_duration=LEASE_SECONDS, timeout=timeout))
        yield
