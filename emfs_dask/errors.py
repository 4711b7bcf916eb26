"""Errors whose message alone tells the user what went wrong and what to change."""


class EMFSError(Exception):
    """Base of the errors that ``emfs`` prints without a traceback."""


class InputError(EMFSError, ValueError):
    """The data or a setting cannot be used."""


class StoreError(EMFSError, OSError):
    """A store is missing, damaged, in use, not ours, or cannot be written."""


class ClusterError(EMFSError, RuntimeError):
    """The scheduler or its workers cannot run the job."""


class PlanError(EMFSError, ValueError):
    """The job cannot fit in the memory, disk or time that it has."""


class AdaptationWarning(UserWarning):
    """The fit finished, but its result deserves a second look."""
