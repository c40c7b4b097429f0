"""Binary methods that let a row's groups change its probability."""

from app.calibration.methods.method import Method

METHODS: tuple[Method, ...] = ()
