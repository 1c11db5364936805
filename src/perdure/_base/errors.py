"""Every error perdure raises. A message is a sentence that names the cause and the next step."""


class Error(Exception):
    """The base of all of perdure's errors."""


class InvalidInput(Error, ValueError):
    """An argument is malformed or past a limit. Nothing was changed."""


class Conflict(InvalidInput):
    """The record has changed since the caller read it. Nothing was written."""


class NotFound(Error, LookupError):
    """No record, collection or path has that name."""


class NotAllowed(Error):
    """Only a person may do this, such as changing a golden rule, or only another role in a team."""


class Busy(Error):
    """Another writer held the write lock for longer than the wait limit. Nothing was written."""


class StorageFailed(Error):
    """The store cannot be opened or written: a full disk, no permission, a newer format."""


class Damaged(StorageFailed):
    """The store's files do not hold what was written to them."""


class ModelUnavailable(Error):
    """The embedding model cannot be fetched or loaded, or is not the one that made the store's vectors."""


class Notice(UserWarning):
    """An operation succeeded with less than was asked, such as a search without the model."""
