"""The scores as they are, as probabilities."""

from calibrd.data.sample import Sample, ScoreType
from calibrd.methods.method import Fitted, Map, Method, Options, Params
from calibrd.methods.multiclass.rows import KEEPS_CLASS, class_keeping_map, probabilities_of


def fit(sample: Sample, options: Options) -> Fitted:
    return Fitted({})


def load(params: Params, score_type: ScoreType) -> Map:
    return class_keeping_map(lambda scores: probabilities_of(scores, score_type))


IDENTITY = Method(
    "identity",
    "multiclass",
    "Changes nothing: probabilities come back as sent, and logits as their softmax.",
    fit,
    load,
    guarantees=(KEEPS_CLASS,),
)
