"""`paddle.dataset`."""

ROWS = {
    "paddle.dataset.cifar": ["io.datasets.cifar"],
    "paddle.dataset.common": ["io.datasets.common"],
    "paddle.dataset.conll05": ["io.datasets.conll05"],
    "paddle.dataset.flowers": ["io.datasets.flowers"],
    "paddle.dataset.image": ["io.datasets.image"],
    "paddle.dataset.imdb": ["io.datasets.imdb"],
    "paddle.dataset.imikolov": ["io.datasets.imikolov"],
    "paddle.dataset.mnist": ["io.datasets.mnist"],
    "paddle.dataset.movielens": ["io.datasets.movielens"],
    "paddle.dataset.mq2007": ["io.datasets.mq2007"],
    "paddle.dataset.sentiment": ["io.datasets.sentiment"],
    "paddle.dataset.uci_housing": ["io.datasets.uci_housing"],
    "paddle.dataset.voc2012": ["io.datasets.voc2012"],
    "paddle.dataset.wmt14": ["io.datasets.wmt14"],
    "paddle.dataset.wmt16": ["io.datasets.wmt16"],
}
