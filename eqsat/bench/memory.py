"""The peak memory of this process."""

from __future__ import annotations

import sys
from pathlib import Path


def peak_bytes() -> int | None:
    """On Linux, `ru_maxrss` would include the peak of the process that started this one."""
    if sys.platform == "linux":
        fields = dict(line.split(":", 1) for line in Path("/proc/self/status").read_text().splitlines())
        return int(fields["VmHWM"].split()[0]) * 1024 if "VmHWM" in fields else None
    elif sys.platform == "darwin":
        import resource

        return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    else:
        return None
