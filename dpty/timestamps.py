"""Times as they are stored and shown: ISO 8601 in UTC, to the millisecond, so that they sort as text."""

import time


def timestamp(seconds: float) -> str:
    return time.strftime("%Y-%m-%dT%H:%M:%S", time.gmtime(seconds)) + f".{int(seconds % 1 * 1000):03d}Z"


def unix_time(timestamp: str) -> float:
    """From any ISO 8601 time. Raises ValueError."""
    from datetime import datetime  # 0.4 MB, which most keepers do not need

    return datetime.fromisoformat(timestamp).timestamp()
