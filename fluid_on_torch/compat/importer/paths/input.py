"""Readers, data sets, feeders and loaders."""

_DATA_SETS = (
    "cifar common conll05 flowers image imdb imikolov mnist movielens mq2007 sentiment uci_housing voc2012 wmt14 wmt16"
)
_DECORATORS = (
    "io.readers:ComposeNotAligned,buffered,cache,chain,compose,firstn,map_readers,multiprocess_reader,shuffle,"
    "xmap_readers"
)
_LOADERS = ["io.loaders.generators:PyReader", "io.loaders.indexed:DataLoader,default_collate_fn"]
_DISTRIBUTED_DATASETS = "v2.slot_datasets:InMemoryDataset,QueueDataset"

ROWS = {
    "paddle": ["io.readers:batch"],
    "paddle.batch": ["io.readers:batch"],
    "paddle.reader": [_DECORATORS],
    "paddle.reader.decorator": [_DECORATORS],
    **{f"paddle.dataset.{name}": [f"io.datasets.{name}"] for name in _DATA_SETS.split()},
    "paddle.fluid": [
        "io.slots.datasets:DatasetFactory,InMemoryDataset,QueueDataset",
        "io.slots.description:DataFeedDesc",
        "paddle.fluid.incubate.data_generator:. as data_generator",
        "io.feeder:DataFeeder,create_lod_tensor,create_random_int_lodtensor",
    ],
    "paddle.fluid.contrib": ["io.readers:distributed_batch_reader"],
    "paddle.fluid.contrib.reader": ["io.readers:distributed_batch_reader"],
    "paddle.fluid.contrib.reader.distributed_reader": ["io.readers:distributed_batch_reader"],
    "paddle.fluid.core": ["io.slots.store:SlotStore as Dataset"],
    "paddle.fluid.data_feed_desc": ["io.slots.description:DataFeedDesc"],
    "paddle.fluid.dataset": ["io.slots.datasets"],
    "paddle.fluid.executor": ["runtime.dataset_loop:FetchHandler", "io.feeder:_as_lodtensor"],
    "paddle.fluid.incubate.data_generator": ["incubate.data_generator"],
    "paddle.fluid.io": [_DECORATORS, "io.readers:batch", "io.loaders.indexed:BatchSampler,Dataset", *_LOADERS],
    "paddle.fluid.data_feeder": ["io.feeder:DataFeeder,DataToLoDTensorConverter"],
    "paddle.fluid.dataloader": ["io.loaders.indexed:BatchSampler,Dataset"],
    "paddle.fluid.dataloader.batch_sampler": ["io.loaders.indexed:BatchSampler"],
    "paddle.fluid.dataloader.dataloader_iter": ["io.loaders.indexed:default_collate_fn"],
    "paddle.fluid.dataloader.dataset": ["io.loaders.indexed:Dataset"],
    "paddle.fluid.lod_tensor": ["io.feeder:create_lod_tensor,create_random_int_lodtensor"],
    "paddle.fluid.proto": ["io.slots.description:data_feed_pb2"],
    "paddle.fluid.reader": [
        *_LOADERS,
        "io.loaders.base:DataLoaderBase",
        "io.loaders.generators:DygraphGeneratorLoader,GeneratorLoader,keep_data_loader_order",
        "io.loaders.slots:DatasetLoader",
    ],
    "paddle.distributed": [_DISTRIBUTED_DATASETS],
    "paddle.distributed.fleet": [
        f"{_DISTRIBUTED_DATASETS},DatasetBase",
        "incubate.data_generator:MultiSlotDataGenerator,MultiSlotStringDataGenerator",
    ],
    "paddle.distributed.fleet.data_generator": ["incubate.data_generator"],
    "paddle.distributed.fleet.dataset": ["v2.slot_datasets"],
}
