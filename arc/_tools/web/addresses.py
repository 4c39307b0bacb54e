"""Which addresses a fetch may reach."""

import asyncio
import socket
from contextlib import suppress
from ipaddress import IPv4Address, IPv6Address, ip_address, ip_network

from arc._core.errors import ToolError

Address = IPv4Address | IPv6Address

_NAT64 = ip_network("64:ff9b::/96")
_GLOBAL_UNICAST = ip_network("2000::/3")
# Special ranges that some Python versions call global. Most are tunnels to IPv4.
_SPECIAL = [ip_network(n) for n in ("192.0.0.0/24", "192.88.99.0/24", "2002::/16", "3fff::/20")]


def is_public(address: Address) -> bool:
    if isinstance(address, IPv6Address):
        if address.ipv4_mapped is not None or address in _NAT64:
            return is_public(IPv4Address(address.packed[-4:]))
        if address not in _GLOBAL_UNICAST:
            return False
    special = address.is_multicast or any(address in network for network in _SPECIAL)
    return address.is_global and not special


def literal_address(host: str) -> Address | None:
    """The address that `host` spells, in any form that a socket accepts; None for a name."""
    with suppress(ValueError):
        return ip_address(host)
    with suppress(OSError, ValueError):
        return IPv4Address(socket.inet_aton(host.removesuffix(".")))
    return None


async def checked_addresses(host: str, *, allow_private: bool) -> list[Address]:
    literal = literal_address(host)
    try:
        addresses = await resolve(host) if literal is None else [literal]
    except (OSError, ValueError):
        raise ToolError(f"Cannot find the host {host}. Check its spelling.") from None
    if not allow_private and not all(map(is_public, addresses)):
        raise ToolError(
            f"Refused: {host} is a local, private or reserved address. "
            "Only the user can allow those, with the setting `web_allow_private`."
        )
    return addresses


async def resolve(host: str) -> list[Address]:
    found = await asyncio.get_running_loop().getaddrinfo(host, None, type=socket.SOCK_STREAM)
    return [ip_address(entry[4][0]) for entry in found]
