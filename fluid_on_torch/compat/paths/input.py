"""Readers, data sets, feeders and loaders."""

_DATA_SETS = (
    "cifar common conll05 flowers image imdb imikolov mnist movielens mq2007 sentiment uci_housing voc2012 wmt14 wmt16"
)
_DECORATORS = (
    "io.readers:ComposeNotAligned,buffered,cache,chain,compose,firstn,map_readers,multiprocess_reader,shuffle,"
    "xmap_readers"
)

ROWS = {
    "paddle": ["io.readers:batch"],
    "paddle.batch": ["io.readers:batch"],
    "paddle.reader": [_DECORATORS],
    "paddle.reader.decorator": [_DECORATORS],
    **{f"paddle.dataset.{name}": [f"io.datasets.{name}"] for name in _DATA_SETS.split()},
    "paddle.fluid": [
        "io.slots.datasets:DatasetFactory,InMemoryDataset,QueueDataset",
        "io.slots.description:DataFeedDesc",
    ],
    "paddle.fluid.contrib": ["io.readers:distributed_batch_reader"],
    "paddle.fluid.contrib.reader": ["io.readers:distributed_batch_reader"],
    "paddle.fluid.contrib.reader.distributed_reader": ["io.readers:distributed_batch_reader"],
    "paddle.fluid.core": ["io.slots.store:SlotStore as Dataset"],
    "paddle.fluid.data_feed_desc": ["io.slots.description:DataFeedDesc"],
    "paddle.fluid.dataset": ["io.slots.datasets"],
    "paddle.fluid.incubate.data_generator": ["incubate.data_generator"],
    "paddle.fluid.io": [_DECORATORS, "io.readers:batch"],
}
