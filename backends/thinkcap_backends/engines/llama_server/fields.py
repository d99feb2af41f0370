"""Writes a leg in the fields of llama-server's `/completion`."""

from thinkcap_backends.engines.llama_server.client import NO_PARSER
from thinkcap_backends.leg import Json, Leg
from thinkcap_backends.sampling import logit_biases
from thinkcap_backends.text.vocabulary import Vocabulary

_REPLY_FIELDS = ["index", "tokens", "stop", "id_slot", "tokens_predicted", "timings"]


def fields_for(leg: Leg, vocabulary: Vocabulary) -> Json:
    body = {
        **leg.sampling,
        "prompt": list(leg.ids),
        "n_predict": leg.limit,
        "return_tokens": True,
        "chat_parser": NO_PARSER,
        "response_fields": [*_REPLY_FIELDS, "completion_probabilities"],
    }
    if leg.stop:  # Stop strings see only the control tokens that a request lists.
        stops = "\0".join(leg.stop)
        control = (vocabulary.special[token] for token in vocabulary.control)
        body |= {"stop": leg.stop, "preserved_tokens": [text for text in control if text in stops]}
    if leg.grammar is not None:
        body["grammar"] = leg.grammar
    if leg.banned:
        body["logit_bias"] = logit_biases(leg)
    return body
