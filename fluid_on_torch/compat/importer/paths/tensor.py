"""`paddle.tensor`."""

ROWS = {
    "paddle.tensor": ["v2.tensor"],
    "paddle.tensor.creation": ["v2.tensor"],
    "paddle.tensor.linalg": ["v2.tensor"],
    "paddle.tensor.logic": ["v2.tensor"],
    "paddle.tensor.manipulation": ["v2.tensor"],
    "paddle.tensor.math": ["v2.tensor"],
    "paddle.tensor.random": ["v2.tensor", "v2.tensor.creation: gaussian"],
    "paddle.tensor.search": ["v2.tensor"],
    "paddle.tensor.stat": ["v2.tensor"],
}
