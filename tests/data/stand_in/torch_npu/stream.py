"""The device's queue. Like Ascend's, it reports a failed launch once, and then drops all work and says nothing."""

from contextlib import contextmanager

_has_failed = False
_error_is_reported = False
_recording = None


def fail():
    """Queue a launch that fails. The next launch raises, or `synchronize` if that comes first."""
    global _has_failed
    _has_failed = True


def synchronize(device=None):
    global _error_is_reported
    if _has_failed and not _error_is_reported:
        _error_is_reported = True
        raise RuntimeError("an earlier launch failed on the stand-in")


def accepts_work():
    synchronize()
    return not _has_failed


def is_capturing():
    return _recording is not None


def record(launch):
    _recording.append(launch)


@contextmanager
def capture_into(launches):
    global _recording
    _recording = launches
    try:
        yield
    finally:
        _recording = None
