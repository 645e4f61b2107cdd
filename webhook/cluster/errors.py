"""A failed call to the API server."""

from webhook.domain.errors import BerthError


class ApiError(BerthError):
    """Status 0 means that no response arrived, so a write may or may not have been applied."""

    def __init__(self, status: int, message: str, retry_after: float = 0) -> None:
        super().__init__(f"{message} (HTTP {status})" if status else message)
        self.status = status
        self.retry_after = retry_after

    @property
    def retryable(self) -> bool:
        return self.status in (0, 409, 429) or self.status >= 500
