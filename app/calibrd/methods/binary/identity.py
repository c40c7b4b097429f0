"""No calibration: the baseline that every other method has to beat."""

from calibrd.data.sample import Calibrated, Sample, ScoreType
from calibrd.errors import BadData
from calibrd.methods.method import Fitted, Map, Method, Options, Params
from calibrd.numerics.links import sigmoid


def fit_identity(sample: Sample, options: Options) -> Fitted:
    if sample.score_type == "margin":
        raise BadData(
            "not_a_probability",
            "identity cannot turn margins into probabilities. Use auto or platt; if the scores are log-odds, "
            "set score_type to logit.",
            "method",
        )
    return Fitted({})


def load_identity(params: Params, score_type: ScoreType) -> Map:
    return lambda scores, groups: Calibrated(scores.copy() if score_type == "probability" else sigmoid(scores))


IDENTITY = Method(
    "identity",
    "binary",
    "Leaves probabilities as they are, and turns logits into probabilities. For monitoring a model unchanged.",
    fit_identity,
    load_identity,
    guarantees=("non-decreasing", "keeps the predicted class"),
)
