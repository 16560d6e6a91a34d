"""Where a server listens."""

from typing import NamedTuple

from coen.errors import InvalidInputError
from coen.store.storage import Storage
from coen_serving.http.auth import is_loopback
from coen_serving.http.keys import read_keys


class Address(NamedTuple):
    host: str
    port: int

    @property
    def url(self) -> str:
        """As reached from the machine itself."""
        host = {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(self.host, self.host)
        return f"http://[{host}]:{self.port}" if ":" in host else f"http://{host}:{self.port}"

    def check_keys(self, storage: Storage) -> None:
        if not read_keys(storage) and not is_loopback(self.host):
            raise InvalidInputError(
                f"Serving on {self.host} needs a key, or anyone who can reach it could teach or "
                "roll back a model. Run `coen keys add NAME --right change` on this store first."
            )
