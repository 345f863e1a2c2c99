"""A seeded Paddle 2 script. Beside it are its baselines from Paddle 2.3.2, and from our release 0.1.0."""

import paddle
from paddle import nn

paddle.seed(5)
net = nn.Sequential(nn.Linear(3, 4), nn.Dropout(0.3), nn.Linear(4, 1))
optimizer = paddle.optimizer.Adam(0.1, parameters=[{"params": net.parameters()}])
for _ in range(3):
    (net(paddle.randn([5, 3])) ** 2).mean().backward()
    optimizer.step()
    optimizer.clear_grad()
