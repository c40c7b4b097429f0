"""A Python client for every route of the service."""

from calibrd.client.client import Client

__all__ = ["Client"]
