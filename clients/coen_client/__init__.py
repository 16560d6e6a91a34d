"""A typed client for a CoEn server. It needs only httpx and pydantic."""

from coen_client import wire
from coen_client.client import DEFAULT_URL, AsyncClient, Client
from coen_client.steps import ClientError

__all__ = ["DEFAULT_URL", "AsyncClient", "Client", "ClientError", "wire"]
