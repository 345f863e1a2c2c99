import pytest

import fluid_on_torch as fluid


@pytest.fixture(autouse=True)
def dygraph_mode():
    with fluid.dygraph.guard(fluid.CPUPlace()):
        yield
