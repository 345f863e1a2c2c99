"""Tiny archives in the layout of each `paddle.dataset`, and what its readers make of them.

Run this file with Paddle 1.8.5's Python to record `miniature_datasets.json`. Nothing is downloaded.
"""

import gzip
import io
import json
import os
import pickle
import random
import re
import struct
import tarfile
import tempfile
import zipfile
import zlib

import numpy as np

RECORDING = os.path.splitext(os.path.abspath(__file__))[0] + ".json"
WORDS = ["the", "a", "film", "plot", "was", "good", "bad", "not", "very", "dull", "<unk>", "it's"]


def tar(files):
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w:gz") as archive:
        for name, content in files.items():
            content = content.encode() if isinstance(content, str) else content
            member = tarfile.TarInfo(name)
            member.size = len(content)
            archive.addfile(member, io.BytesIO(content))
    return buffer.getvalue()


def zipped(files):
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        for name, content in files.items():
            archive.writestr(name, content.encode("latin-1"))
    return buffer.getvalue()


def sentence(rng, longest=9):
    return " ".join(WORDS[min(rng.randint(0, len(WORDS), 2))] for _ in range(rng.randint(1, longest)))


def png(pixels):
    from PIL import Image

    buffer = io.BytesIO()
    Image.fromarray(pixels.astype("uint8")).save(buffer, "PNG")
    return buffer.getvalue()


def mnist(module, put, rng):
    for part in ("TRAIN", "TEST"):
        pixels, digits = rng.randint(0, 256, 200 * 6).astype("uint8"), rng.randint(0, 10, 200).astype("uint8")
        put(part + "_IMAGE_", gzip.compress(struct.pack(">4I", 2051, 200, 2, 3) + pixels.tobytes()))
        put(part + "_LABEL_", gzip.compress(struct.pack(">2I", 2049, 200) + digits.tobytes()))
    return {"train": module.train()(), "test": module.test()()}


def cifar(module, put, rng):
    def batch(key):
        content = {b"data": rng.randint(0, 256, (3, 300)).astype("uint8"), key: rng.randint(0, 10, 3).tolist()}
        return pickle.dumps(content, 3)

    put("CIFAR10_", tar({"c/" + name: batch(b"labels") for name in ("data_batch_2", "test_batch", "data_batch_1")}))
    put("CIFAR100_", tar({"c/" + name: batch(b"fine_labels") for name in ("train", "test")}))
    endless = module.test10(cycle=True)()
    parts = {name: getattr(module, name)()() for name in ("train10", "test10", "train100", "test100")}
    return dict(parts, cycle=[next(endless) for _ in range(7)])


def uci_housing(module, put, rng):
    put("", "\n".join(" ".join(f"{value:8.3f}" for value in row) for row in rng.uniform(0, 50, (21, 14))).encode())
    return {"train": module.train()(), "test": module.test()(), "predict": module.predict_reader()}


def imdb(module, put, rng):
    folders = ("train/neg", "test/pos", "train/unsup", "train/pos", "test/neg")
    reviews = {f"aclImdb/{folder}/{i}.txt": sentence(rng, 200).title() + "!\n" for folder in folders for i in (3, 1, 2)}
    put("", tar(reviews))
    words = module.build_dict(re.compile(r"aclImdb/train/.*"), 40)
    return {
        "usual": module.word_dict(),
        "words": words,
        "train": module.train(words)(),
        "test": module.test(words)(),
    }


def imikolov(module, put, rng):
    name = "./simple-examples/data/ptb.%s.txt"
    put("", tar({name % part: "".join(f" {sentence(rng)} \n" for _ in range(20)) for part in ("train", "valid")}))
    words = module.build_dict(5)
    return {
        "words": words,
        "ngrams": module.train(words, 5)(),
        "short": module.test(words, 5, module.DataType.SEQ)(),
        "sequences": module.test(words, -1, module.DataType.SEQ)(),
    }


def movielens(module, put, rng):
    ratings = (f"{rng.choice([1, 4])}::{rng.choice([2, 9])}::{rng.randint(1, 6)}::0\n" for _ in range(40))
    tables = {
        "ml-1m/movies.dat": "2::Caf\xe9 (Le) Noir (1995)::Drama|War\n9::The Noir (1980)::War\n",
        "ml-1m/users.dat": "1::F::1::10::48067\n4::M::45::7::02460\n",
        "ml-1m/ratings.dat": "".join(ratings),
    }
    put("", zipped(tables))
    # Paddle's ids for these change from run to run, so compare the words that they stand for.
    kinds, words = (sorted(ids, key=ids.get) for ids in (module.movie_categories(), module.get_movie_title_dict()))

    def spelled(reader):
        return [[*row[:5], [kinds[i] for i in row[5]], [words[i] for i in row[6]], row[7]] for row in reader()]

    return {
        "train": spelled(module.train()),
        "test": spelled(module.test()),
        "next draw": [np.random.random()],
        "highest": [module.max_movie_id(), module.max_user_id(), module.max_job_id()],
        "catalogue": [str(module.movie_info()), str(module.user_info())],
    }


def conll05(module, put, rng):
    words = "the\nfilm\nwas\nvery\ngood\n\nsee\nit\n\nno\n\n"
    props = "- (A0* *\n- *) (A1*)\nbe (V*) *\n- (A1* *\ngo *) (V*)\n\nsee (V*)\n- (A1*)\n\n-\n\n"
    name = "conll05st-release/test.wsj/{0}/test.wsj.{0}.gz"
    files = {name.format(kind): gzip.compress(text.encode()) for kind, text in (("words", words), ("props", props))}
    put("DATA_", tar(files), "conll05st")
    put("WORDDICT_", "\n".join([*WORDS, "bos", "eos"]).encode(), "conll05st")
    put("VERBDICT_", b"go\nbe\nsee\n", "conll05st")
    put("TRGDICT_", b"B-A0\nI-A0\nB-V\nB-A1\nI-A1\nO\n", "conll05st")
    *vocabularies, labels = module.get_dict()
    names = sorted(labels, key=labels.get)
    return {"ids": vocabularies, "test": [(*row[:-1], [names[i] for i in row[-1]]) for row in module.test()()]}


def flowers(module, put, rng):
    from scipy.io import savemat

    put("DATA_", tar({f"jpg/image_{i:05d}.jpg": png(rng.randint(0, 256, (256, 260, 3))) for i in (3, 1, 4, 2)}))
    for prefix, table in (("LABEL_", {"labels": [5, 1, 102, 7]}), ("SETID_", {"tstid": [1, 3], "trnid": [2, 4]})):
        buffer = io.BytesIO()
        savemat(buffer, table)
        put(prefix, buffer.getvalue())
    return {"train": module.train(use_xmap=False)(), "test": module.test(use_xmap=False)()}


def sentiment(module, put, rng):
    names = [f"movie_reviews/{mood}/cv{i}.txt" for mood in ("pos", "neg") for i in (2, 0, 1)]
    reviews = {name: f"{sentence(rng)} ...\n( {sentence(rng)} )" for name in names}
    put("", zipped({"movie_reviews/README": "about", **reviews}), "corpora", "movie_reviews.zip")
    return {"words": module.get_word_dict(), "train": module.train()}


def pairs(rng):
    return "".join(f"{sentence(rng, 95)}\t{sentence(rng)}\n" for _ in range(15)) + "no tab\n"


def wmt14(module, put, rng):
    words = "\n".join(["<s>", "<e>", "<unk>", *WORDS[:10]])
    files = {f"w/{part}/{part}": pairs(rng) for part in ("train", "test", "gen")}
    put(("URL_TRAIN", "MD5_TRAIN"), tar({"w/src.dict": words, "w/trg.dict": words + "\nx", **files}))
    parts = {name: getattr(module, name)(8)() for name in ("train", "test", "gen")}
    return dict(parts, words=[module.get_dict(6), module.get_dict(99, False)])


def wmt16(module, put, rng):
    put("DATA_", tar({"wmt16/" + part: pairs(rng) for part in ("train", "test", "val")}))
    return {
        "train": list(module.train(8, 9)()),
        "test": list(module.test(7, 6, "de")()),
        "validation": list(module.validation(8, 9)()),
        "words": [module.get_dict("en", 8), module.get_dict("de", 9, True)],
    }


def mq2007(module, put, rng):
    def line(query):
        features = " ".join(f"{i}:{rng.rand():.4f}" for i in range(1, 47))
        return f"{rng.randint(3) if query != 7 else 0} qid:{query} {features} #docid = x\n"

    path = put("", "".join(map(line, [5, 5, 5, 7, 7, 2, 2, 2, 2])).encode(), "MQ2007/MQ2007/MQ2007/Fold1", "train.txt")
    # Stands for Paddle's unpacking of the archive, since nothing here can write a RAR file.
    vars(module)["__initialize_meta_info__"] = lambda: path[: path.index("/MQ2007/MQ2007/Fold1")]
    return {layout: module.train(format=layout) for layout in ("plain_txt", "pointwise", "pairwise", "listwise")}


CASES = [mnist, cifar, uci_housing, imdb, imikolov, movielens, conll05, flowers, sentiment, wmt14, wmt16, mq2007]


def plain(value):
    """`value` as JSON data that keeps its types, and every bit of its arrays."""
    if isinstance(value, np.ndarray):
        return [str(value.dtype), list(value.shape), zlib.crc32(value.tobytes())]
    if isinstance(value, dict):
        return [[plain(key), plain(item)] for key, item in value.items()]
    if isinstance(value, (list, tuple)):
        return [type(value).__name__, *map(plain, value)]
    return repr(value)


def putter(package, module, assign):
    """A function that puts a file in the cache, and makes its checksum the expected one."""

    def put(names, content, folder=None, filename=None):
        url, md5 = (names + "URL", names + "MD5") if isinstance(names, str) else names
        folder = os.path.join(package.common.DATA_HOME, folder or module.__name__.rpartition(".")[2])
        os.makedirs(folder, exist_ok=True)
        path = os.path.join(folder, filename or getattr(module, url).rpartition("/")[2])
        with open(path, "wb") as file:
            file.write(content)
        assign(module, md5, package.common.md5file(path))
        return path

    return put


def summarize(case, package, assign=setattr):
    """The length and a checksum of everything that the case reads."""
    module = getattr(package, case.__name__)
    random.seed(1)
    np.random.seed(1)
    parts = case(module, putter(package, module, assign), np.random.RandomState(0))
    read = {name: plain(part if isinstance(part, dict) else list(part)) for name, part in parts.items()}
    return {name: [len(items), zlib.crc32(json.dumps(items).encode())] for name, items in read.items()}


if __name__ == "__main__":
    import nltk
    import paddle

    paddle.dataset.common.requests = nltk.download = None  # A miss in the cache fails, rather than downloading.
    with tempfile.TemporaryDirectory() as home:
        os.chdir(home)
        paddle.dataset.common.DATA_HOME = home
        rows = [f'"{case.__name__}": {json.dumps(summarize(case, paddle.dataset))}' for case in CASES]
    with open(RECORDING, "w") as file:
        file.write("{\n" + ",\n".join(rows) + "\n}\n")
