"""`paddle.vision.models`. Sublayers have Paddle's names and order, so its weights load and its seeds repeat.

Every model takes `num_classes`, where 0 or less leaves the classifier out, and most take `with_pool`, which keeps the
last average pool. With `pretrained`, a builder loads Paddle's ImageNet weights through its download cache.
"""
