"""System programs that some tests need."""

import os
import shutil

import pytest


def find_program(name, folders=None):
    """Its path. A missing program fails in CI, which installs them all, and skips the test elsewhere."""
    path = shutil.which(name, path=folders) or shutil.which(name)
    if path is None:
        (pytest.fail if os.environ.get("CI") else pytest.skip)(f"{name} is not installed; .ci/run installs it")
    return path
