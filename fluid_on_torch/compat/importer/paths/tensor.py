"""`paddle.tensor`."""

ROWS = {
    "paddle.tensor": ["v2.tensor", "layers: array_length, array_read, array_write, create_array"],
    "paddle.tensor.array": ["layers: array_length, array_read, array_write, create_array"],
    "paddle.tensor.creation": ["v2.tensor"],
    "paddle.tensor.linalg": ["v2.tensor"],
    "paddle.tensor.logic": ["v2.tensor"],
    "paddle.tensor.manipulation": ["v2.tensor"],
    "paddle.tensor.math": ["v2.tensor"],
    "paddle.tensor.random": ["v2.tensor", "v2.tensor.creation: gaussian"],
    "paddle.tensor.search": ["v2.tensor"],
    "paddle.tensor.stat": ["v2.tensor"],
}
