"""The scores as they are, as probabilities."""

from calibrd.data.sample import Sample, ScoreType
from calibrd.methods.method import Fitted, Map, Method, Options, Params
from calibrd.methods.multiclass.rows import KEEPS_CLASS, in_blocks, preserve_argmax, probabilities_of


def fit(sample: Sample, options: Options) -> Fitted:
    return Fitted({})


def load(params: Params, score_type: ScoreType) -> Map:
    return in_blocks(lambda scores: preserve_argmax(scores.argmax(axis=1), probabilities_of(scores, score_type)))


IDENTITY = Method(
    "identity",
    "multiclass",
    "Changes nothing: probabilities come back as sent, and logits as their softmax.",
    fit,
    load,
    guarantees=(KEEPS_CLASS,),
)
