"""`paddle.dataset`: readers of small public data sets, which share Paddle's download cache."""

from fluid_on_torch.io.datasets import (
    cifar,
    common,
    conll05,
    flowers,
    image,
    imdb,
    imikolov,
    mnist,
    movielens,
    mq2007,
    sentiment,
    uci_housing,
    voc2012,
    wmt14,
    wmt16,
)
