"""Errors, split by whose fault they are. Each says what to change; a dialect renders it for its API."""


class SetupError(Exception):
    """A command cannot go on with the settings, file or store that it was given."""


class RequestError(Exception):
    """A request ends with this instead of a reply."""

    status = 500
    type = "server_error"
    headers: tuple[tuple[str, str], ...] = ()
    details: tuple[tuple[str, str], ...] = ()  # More fields for its body.

    def __init__(self, message: str, *, code: str, status: int | None = None, param: str | None = None) -> None:
        super().__init__(message)
        self.message = message
        self.code = code
        self.param = param
        if status is not None:
            self.status = status


class CallerError(RequestError):
    status = 400
    type = "invalid_request_error"


class QuotaError(CallerError):
    status = 429
    type = "insufficient_quota"
    headers = (("x-should-retry", "false"),)

    def __init__(self, message: str) -> None:
        super().__init__(message, code="insufficient_quota")


class RateError(CallerError):
    status = 429
    type = "rate_limit_error"

    def __init__(self, message: str, retry_after_s: int) -> None:
        super().__init__(message, code="rate_limit_exceeded")
        self.headers = (("Retry-After", str(max(retry_after_s, 1))),)


class PendingError(CallerError):
    status = 409
    type = "approval_pending"

    def __init__(self, approval_ids: list[str]) -> None:
        message = f"A tool call awaits approval ({', '.join(approval_ids)}). Send the same request again to pick up"
        super().__init__(f"{message} the decision.", code="approval_pending")
        self.headers = (("x-should-retry", "false"), ("X-Foldline-Approval", approval_ids[0]))
        self.details = (("approval_id", approval_ids[0]),)


class TakenError(CallerError):
    status = 409
    headers = (("x-should-retry", "false"),)  # A retry would ask for the same call again.

    def __init__(self) -> None:
        super().__init__("Another copy of this request has taken the decided reply.", code="approval_used")


class UpstreamError(RequestError):
    status = 502
    type = "upstream_error"


class StoreError(RequestError):
    status = 503
    type = "store_error"

    def __init__(self, message: str, *, code: str = "store_unavailable") -> None:
        super().__init__(message, code=code)


def malformed(param: str, problem: str) -> CallerError:
    return CallerError(f"{param} {problem}.", code="invalid_value", param=param)


def no_such(kind: str, param: str | None = None) -> CallerError:
    return CallerError(
        f"There is no such {kind}{f': check {param}' if param else ''}.", code="not_found", status=404, param=param
    )


def no_such_conversation() -> CallerError:
    """One answer for "absent" and "someone else's", so that neither can be told from the other."""
    return CallerError("There is no such conversation for this key and user.", code="not_found", status=404)
