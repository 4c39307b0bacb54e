"""The errors of the Messages API."""

from arc.testing._blocks import Json

ERROR_TYPES = {
    400: "invalid_request_error",
    401: "authentication_error",
    402: "billing_error",
    403: "permission_error",
    404: "not_found_error",
    413: "request_too_large",
    429: "rate_limit_error",
    500: "api_error",
    504: "timeout_error",
    529: "overloaded_error",
}


class Rejection(Exception):
    """A request that the server refuses by its own rules, not because the script said to."""

    def __init__(self, message: str, status: int = 400) -> None:
        super().__init__(message)
        self.status = status


def require(condition: object, where: str, problem: str) -> None:
    if not condition:
        raise Rejection(f"{where}: {problem}")


def error_body(error_type: str, message: str, error_code: str | None = None) -> Json:
    error: Json = {"type": error_type, "message": message}
    if error_code:
        error["details"] = {"error_code": error_code}
    return {"type": "error", "error": error}
