"""What a grouped method gives when the groups turn out not to help: binary `auto`, which still asks for them."""

from collections.abc import Mapping
from typing import Any

from calibrd.data.sample import Calibrated, Floats, Groups, Sample, ScoreType
from calibrd.methods.binary.auto import AUTO, BinaryAutoOptions
from calibrd.methods.grouped.catalogue import Catalogue
from calibrd.methods.method import Fitted, Map, Notice, Params, nest, unnest


def fit_plain(sample: Sample) -> Params:
    """Binary `auto`'s params, under the prefix `plain`."""
    return nest("plain", AUTO.fit(sample, BinaryAutoOptions(monotone=True)).params)


def load_plain(params: Params, score_type: ScoreType) -> Map:
    return AUTO.load(unnest("plain", params), score_type)


def fall_back(plain: Params, catalogue: Catalogue, reason: str, details: Mapping[str, Any]) -> Fitted:
    """A fit that is the `plain` map alone, with a warning that gives the `reason`."""
    detail = f"{reason}, so this version is plain recalibration (auto) and no group changes a probability."
    notice = Notice("plain_recalibration", detail)
    return Fitted(plain | catalogue.params(), (notice,), {"fallback": "auto", **details})


def load_fallback(params: Params, score_type: ScoreType) -> Map:
    """It demands the fitted attributes, so that what callers must send does not change from one refit to the next."""
    catalogue, plain = Catalogue.load(params), load_plain(params, score_type)

    def apply(scores: Floats, groups: Groups) -> Calibrated:
        catalogue.require(groups)
        return plain(scores, groups)

    return apply
