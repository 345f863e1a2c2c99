"""`paddle.vision`: the data sets, on files made here, and what can't be recorded."""

import gzip
import io
import pickle
import tarfile

import numpy as np
import pytest
import scipy.io
from PIL import Image

from fluid_on_torch.compat.importer.facade import facade
from fluid_on_torch.core.departures import PaddleDifferenceWarning
from fluid_on_torch.dygraph.base import guard
from fluid_on_torch.v2.utils import download
from fluid_on_torch.v2.vision.models import weights

paddle = facade("paddle")
PIXELS = np.random.RandomState(0).randint(0, 256, (3, 32, 32, 3)).astype("uint8")


@pytest.fixture(autouse=True)
def eager_2_3(use_dialect):
    use_dialect("2.3")
    with guard():
        yield


def encoded(pixels, format="PNG"):
    file = io.BytesIO()
    Image.fromarray(pixels).save(file, format)
    return file.getvalue()


def archive(path, members, mode="w:gz"):
    with tarfile.open(path, mode) as file:
        for name, content in members.items():
            info = tarfile.TarInfo(name)
            info.size = len(content)
            file.addfile(info, io.BytesIO(content))
    return path


def test_mnist_gives_either_kind_of_image(tmp_path):
    digits = PIXELS[:, :28, :28, 0]
    for name, array in (("images", digits), ("labels", np.uint8([7, 1, 4]))):
        header = bytes([0, 0, 8, array.ndim]) + np.array(array.shape, ">u4").tobytes()
        (tmp_path / name).write_bytes(gzip.compress(header + array.tobytes()))
    files = tmp_path / "images", tmp_path / "labels"
    image, label = paddle.vision.datasets.MNIST(*files, download=False)[2]
    assert image.mode == "L" and np.array_equal(image, digits[2]) and label.tolist() == [4]
    halved = paddle.vision.datasets.FashionMNIST(*files, "test", lambda x: x / 2, False, "cv2")
    assert len(halved) == 3 and halved[0][0].dtype == np.float32 and np.array_equal(halved[0][0], digits[0] / 2)


def test_cifar_reads_its_batches_in_the_order_of_their_names(tmp_path):
    rows = PIXELS.transpose(0, 3, 1, 2).reshape(3, -1)
    batches = {f"data_batch_{i}": pickle.dumps({b"data": rows[i : i + 1], b"labels": [i]}) for i in (2, 0, 1)}
    data = paddle.vision.datasets.Cifar10(archive(tmp_path / "cifar.tgz", batches), download=False)
    assert [int(label) for _, label in data] == [0, 1, 2] and np.array_equal(data[1][0], PIXELS[1])


def test_flowers_are_read_without_unpacking(tmp_path):
    images = archive(tmp_path / "f.tgz", {f"jpg/image_0000{i + 1}.jpg": encoded(PIXELS[i]) for i in range(3)})
    scipy.io.savemat(tmp_path / "labels.mat", {"labels": [[5, 6, 7]]})
    scipy.io.savemat(tmp_path / "split.mat", {"tstid": [[3, 1]]})
    data = paddle.vision.datasets.Flowers(images, tmp_path / "labels.mat", tmp_path / "split.mat", download=False)
    assert len(data) == 2 and np.array_equal(data[0][0], PIXELS[2]) and data[0][1].tolist() == [7]
    assert len(list(tmp_path.iterdir())) == 3


def test_voc_pairs_images_with_their_classes(tmp_path):
    members = {
        "ImageSets/Segmentation/val.txt": b"a\r\n",
        "JPEGImages/a.jpg": encoded(PIXELS[0]),
        "SegmentationClass/a.png": encoded(PIXELS[1, ..., 0]),
    }
    path = archive(tmp_path / "voc.tar", {f"VOCdevkit/VOC2012/{name}": x for name, x in members.items()}, "w")
    ((image, classes),) = paddle.vision.datasets.VOC2012(path, "valid", download=False, backend="cv2")
    assert np.array_equal(image, PIXELS[0]) and np.array_equal(classes, PIXELS[1, ..., 0])


def test_folders_are_classes(tmp_path):
    for index, name in enumerate(("dog/b.PNG", "cat/deep/a.png", "dog/a.png")):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_bytes(encoded(PIXELS[index]))
    (tmp_path / "cat/notes.txt").write_text("")
    data = paddle.vision.DatasetFolder(str(tmp_path), transform=np.array)
    assert data.classes == ["cat", "dog"] and data.targets == [0, 1, 1] and np.array_equal(data[1][0], PIXELS[2])
    with pytest.warns(PaddleDifferenceWarning, match="is_valid_file"):
        assert len(paddle.vision.ImageFolder(str(tmp_path), is_valid_file=lambda path: "dog" in path)) == 3


def test_a_jpeg_is_read_and_decoded(tmp_path):
    (tmp_path / "a.jpg").write_bytes(encoded(PIXELS[0], "JPEG"))
    decoded = paddle.vision.ops.decode_jpeg(paddle.vision.ops.read_file(str(tmp_path / "a.jpg")))
    assert np.array_equal(decoded.numpy().transpose(1, 2, 0), paddle.vision.image_load(tmp_path / "a.jpg"))


def test_pretrained_weights_come_from_the_cache(tmp_path, monkeypatch):
    source = paddle.vision.squeezenet1_1(num_classes=2)
    paddle.save(source.state_dict(), str(tmp_path / "w.pdparams"))
    monkeypatch.setattr(download, "WEIGHTS_HOME", str(tmp_path))
    monkeypatch.setitem(weights.model_urls, "squeezenet1_1", ("http://127.0.0.1:1/w.pdparams", None))
    assert paddle.equal_all(paddle.vision.squeezenet1_1(True, num_classes=2)._conv9.weight, source._conv9.weight)


@pytest.mark.parametrize(
    ("action", "error", "message"),
    [
        (lambda: paddle.vision.resize([[1]], 2), TypeError, "got list"),
        (lambda: paddle.vision.resize(PIXELS[0], 2, "box"), ValueError, "interpolation must be one of"),
        (lambda: paddle.vision.RandomCrop(40)(PIXELS[0]), ValueError, r"\(40, 40\) doesn't fit"),
        (lambda: paddle.vision.Resize(2, keys=["points"]), NotImplementedError, "_apply_points"),
        (lambda: paddle.vision.MNIST(download=False), AssertionError, "download=False"),
        (lambda: paddle.vision.mobilenet_v1(True, 0.25), AssertionError, "no weights for mobilenetv1_0.25"),
        (lambda: paddle._C_ops.roi_align(paddle.ones([1])), TypeError, "takes X, ROIs, RoisNum"),
    ],
)
def test_errors_name_their_cause(action, error, message):
    with pytest.raises(error, match=message):
        action()
