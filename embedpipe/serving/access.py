"""Who may use the server."""

import hmac
from dataclasses import dataclass
from ipaddress import ip_address
from urllib.parse import urlsplit

from starlette.datastructures import Headers

from embedpipe.serving.limits import HttpError

TOKEN_VARIABLE = "EMBEDPIPE_TOKEN"


@dataclass(frozen=True)
class Access:
    host: str  # as the user named it
    is_on_loopback: bool
    token: str  # empty if none is needed

    def check_host(self, headers: Headers) -> None:
        """A web page can point its own name at this machine, and could then read the answers."""
        if self.is_on_loopback and not self._is_local(headers.get("host", "localhost")):
            raise HttpError(
                400, "This server listens on loopback, and answers only to localhost or its address."
            )

    def check_token(self, headers: Headers) -> None:
        scheme, _, token = headers.get("authorization", "").partition(" ")
        is_right = hmac.compare_digest(token.strip().encode("latin-1"), self.token.encode())
        if self.token and not (is_right and scheme.lower() == "bearer"):
            raise HttpError(401, "This server needs its token. Send the header Authorization: Bearer TOKEN.")

    def _is_local(self, host: str) -> bool:
        try:
            name = urlsplit(f"//{host}").hostname or ""
            return name in ("localhost", self.host.lower()) or ip_address(name).is_loopback
        except ValueError:
            return False
