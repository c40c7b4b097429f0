from calibrd.server.services.catalogue import describe_methods


def test_the_members_of_an_ensemble_are_listed_for_both_kinds():
    ensemble = next(method for method in describe_methods() if method.name == "ensemble")
    assert {"platt", "isotonic", "irm", "sms"} <= set(ensemble.options["properties"]["methods"]["items"]["enum"])
    assert "irm" not in ensemble.by_kind["binary"]["options"]["properties"]["methods"]["items"]["enum"]
