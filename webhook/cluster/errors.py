"""A failed call to the API server."""


class ApiError(Exception):
    """Status 0 means that no answer came, so a write may or may not have been made."""

    def __init__(self, status: int, message: str, retry_after: float = 0) -> None:
        super().__init__(f"{message} (HTTP {status})" if status else message)
        self.status = status
        self.retry_after = retry_after

    @property
    def passing(self) -> bool:
        """Whether another try may go better."""
        return self.status in (0, 409, 429) or self.status >= 500
