"""Small modules of Paddle that belong to no other package, named as Paddle names them."""
