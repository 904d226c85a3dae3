"""Three rules in use elsewhere. Each says whether an output passes, given the oracle's free run."""


def _first_difference(ids, oracle):
    return next(
        (at for at, (ours, theirs) in enumerate(zip(ids, oracle["ids"], strict=False)) if ours != theirs),
        None,
    )


def strict_equality(ids, oracle):
    return ids == oracle["ids"]


def near_tie_at_first_difference(ids, oracle):
    """As coreai-cli compares: the top two probabilities are within 0.1, and a shorter output passes."""
    at = _first_difference(ids, oracle)
    return at is None or oracle["top"][at]["margin"] < 0.1


def top_five_at_first_difference(ids, oracle):
    """As vLLM's tests compare, in the one direction that token ids allow."""
    at = _first_difference(ids, oracle)
    return at is None or ids[at] in oracle["top"][at]["ids"]


RULES = {
    "strict equality": strict_equality,
    "near tie at the first difference": near_tie_at_first_difference,
    "top 5 at the first difference": top_five_at_first_difference,
}
