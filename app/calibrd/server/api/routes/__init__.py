"""A module for each family of routes. They only translate HTTP."""

import pkgutil
from importlib import import_module

from fastapi import APIRouter


def find_routers() -> list[APIRouter]:
    """The `router` of every module in this package."""
    return [import_module(f"{__name__}.{module.name}").router for module in pkgutil.iter_modules(__path__)]
