"""A port of convolving.py to plain PyTorch. Arguments: the initial weights, the number of steps, and a fault."""

import sys

import numpy as np
import torch
from safetensors.torch import load_file
from torch import nn


def losses(weights, steps, fault=""):
    convolution, head = nn.Conv2d(2, 4, 3, padding=1, bias=False), nn.Linear(16, 3)
    norm = nn.BatchNorm2d(4, momentum=0.9 if fault == "momentum" else 0.1)
    pool = nn.AvgPool2d(3, 2, 1, count_include_pad=fault == "padding")
    model, start = nn.ModuleDict({"convolution": convolution, "norm": norm, "head": head}), load_file(weights)
    convolution.load_state_dict({"weight": start["conv2d_0.w_0"]})
    matrix = start["fc_0.w_0"].reshape(3, 16) * 2 if fault == "weights" else start["fc_0.w_0"].T
    head.load_state_dict({"weight": matrix, "bias": start["fc_0.b_0"]})
    groups = [{"params": [x], "weight_decay": 1e-4 * (fault != "decay" or x.ndim > 1)} for x in model.parameters()]
    optimizer = torch.optim.SGD(groups, 0.1, momentum=0.9)
    schedule = torch.optim.lr_scheduler.MultiStepLR(optimizer, [6 if fault == "schedule" else 5], 0.5)
    random = np.random.RandomState(0)
    for _ in range(steps):
        images = torch.from_numpy(random.randn(8, 2, 4, 4).astype("float32"))
        x = nn.functional.leaky_relu(norm(convolution(images)), 0.01 if fault == "slope" else 0.02)
        x = nn.functional.dropout(pool(x), 0.25)
        loss = nn.functional.cross_entropy(head(x.flatten(1)), images[:, 0, 0, :3].argmax(1))
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        schedule.step()
        yield loss


if __name__ == "__main__":
    list(losses(sys.argv[1], int(sys.argv[2]), *sys.argv[3:]))
