"""Why bubblewrap does not start, and how to mend that."""

from contextlib import suppress
from pathlib import Path

NOT_LINUX = (
    "bubblewrap runs only on Linux. Run Arc in a Linux virtual machine or WSL 2, "
    "or use the e2b sandbox."
)
NOT_INSTALLED = (
    "bubblewrap is not installed: there is no `bwrap` on the PATH. Install the `bubblewrap` "
    "package, for example with `sudo apt install bubblewrap` or `sudo dnf install bubblewrap`."
)

_SWITCHES = (
    (
        "kernel/apparmor_restrict_unprivileged_userns",
        "1",
        "AppArmor restricts user namespaces here. Install the `apparmor-profiles` package, link "
        "/usr/share/apparmor/extra-profiles/bwrap-userns-restrict into /etc/apparmor.d, and run "
        "`sudo systemctl reload apparmor`.",
    ),
    (
        "kernel/unprivileged_userns_clone",
        "0",
        "User namespaces are off. Run `sudo sysctl kernel.unprivileged_userns_clone=1`.",
    ),
    (
        "user/max_user_namespaces",
        "0",
        "User namespaces are off. Run `sudo sysctl user.max_user_namespaces=15000`.",
    ),
)
_OTHERWISE = (
    "It needs permission to create user namespaces, which containers often withhold. "
    "Run Arc outside the container, or use the e2b sandbox."
)


def explain(output: str, settings: Path = Path("/proc/sys")) -> str:
    """`output` is what bwrap printed when it failed."""
    failure = f"bubblewrap could not start ({output.strip()[-300:] or 'it gave no reason'})."
    for name, blocking, remedy in _SWITCHES:
        with suppress(OSError):
            if (settings / name).read_text().strip() == blocking:
                return f"{failure} {remedy}"
    return f"{failure} {_OTHERWISE}"
