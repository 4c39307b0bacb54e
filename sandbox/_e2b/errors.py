"""Turns what the SDK raises into plain sentences that never hold the key."""

from collections.abc import Iterator
from contextlib import contextmanager

from arc._core.text import one_line
from arc.sandbox._protocol import SandboxError, SandboxLostError


@contextmanager
def explained(doing: str, key: str) -> Iterator[None]:
    """Wrap SDK calls, once the SDK is loaded. Drops their exceptions, which may quote the key."""
    from e2b import exceptions

    try:
        yield
    except SandboxError:
        raise
    except (exceptions.SandboxNotRunningException, exceptions.SandboxNotFoundException):
        raise SandboxLostError("The E2B sandbox has expired or was removed.") from None
    except exceptions.AuthenticationException:
        raise SandboxError("E2B refused the API key. Check E2B_API_KEY.") from None
    except Exception as error:  # the SDK's errors and its transports' share no base class
        reason = one_line(str(error).replace(key, "[key]"), 300) or type(error).__name__
        raise SandboxError(f"E2B could not {doing}: {reason}") from None
