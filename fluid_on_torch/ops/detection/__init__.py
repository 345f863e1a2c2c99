"""Object detection. A box is (left, top, right, bottom), and a LoD says which image each box belongs to.

Boxes in pixels include their last pixel, so their width is `right - left + 1`. Normalized boxes have no such 1.
Ops that select boxes, and so have no gradient and no fixed shape, run in NumPy on the host.
"""
