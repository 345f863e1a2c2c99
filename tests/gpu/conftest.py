"""The tests in on_device/ need a process whose CUDAPlace is a second device. TEST_DEVICE says which:

    TEST_DEVICE=cuda pytest tests/gpu            a real GPU; any other name that torch knows works too
    TEST_DEVICE=simulated pytest tests/gpu       simulated_gpu.py, with CUDA's rules
    TEST_DEVICE=simulated-mps pytest tests/gpu   the same, with no float64 and no torch.cuda

Without it, test_simulated.py starts the two simulated runs, since the simulator can't be taken out of a process again.
"""

import os

import torch

DEVICE = os.environ.get("TEST_DEVICE", "")
collect_ignore = ["test_simulated.py"] if DEVICE else ["on_device"]

if DEVICE.startswith("simulated"):
    import simulated_gpu

    like_cuda = DEVICE == "simulated"
    os.environ["FLUID_ON_TORCH_GPU_AS"] = simulated_gpu.install(as_cuda=like_cuda, float64=like_cuda).type
    simulated_gpu.add_autocast_rules()
elif DEVICE:
    torch.empty(1, device=DEVICE)  # Fail here, where CUDAPlace would quietly be the CPU.
    os.environ |= {"FLUID_ON_TORCH_GPU_AS": DEVICE, "NVIDIA_TF32_OVERRIDE": "0"}
