"""The part of the recorder that lives inside the script's process, on the real Paddle and on this library alike.

It must run on Python 3.7 with nothing but Paddle and NumPy. So it imports its own modules relatively, and only
`on_torch.py` imports the rest of fluid_on_torch.
"""
