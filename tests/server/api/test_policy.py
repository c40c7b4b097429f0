from calibrd.server.api.application import ROUTES


def test_every_route_declares_who_may_call_it():
    assert [route.path for route in ROUTES if not hasattr(route.endpoint, "policy")] == []
