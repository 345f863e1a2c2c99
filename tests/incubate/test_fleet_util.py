"""The HDFS clients and FleetUtil, against a `hadoop` that works on local folders."""

import os
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from paddle import fluid
from paddle.fluid.contrib import utils as contrib
from paddle.fluid.incubate.fleet.base.role_maker import RoleMakerBase
from paddle.fluid.incubate.fleet.utils import utils
from paddle.fluid.incubate.fleet.utils.fleet_util import FleetUtil
from paddle.fluid.incubate.fleet.utils.hdfs import HDFSClient

from fluid_on_torch.incubate.fleet import click_metrics
from fluid_on_torch.incubate.fleet.base import Fleet

pytestmark = pytest.mark.skipif(os.name != "posix", reason="the stand-in for hadoop is a shell script")

HADOOP = """#!/bin/sh
echo "$*" >> calls
if [ -e outage ]; then rm outage; exit 1; fi
shift; while [ "${1#-D}" != "$1" ]; do shift; done
list() { while read -r path; do if [ -d "$path" ]; then kind=d; else kind=-; fi
  echo "${kind}rw-r--r-- 1 me us 0 2020-01-01 00:00 $path"; done; }
command=$1; shift
case $command in
  -test) test "$@";; -cat) cat "$@";; -mkdir) mkdir "$@";; -rm) rm "$@";; -rmr) rm -r "$@";;
  -mv) [ ! -f "$2" ] && mv "$@";; -put|-get) [ ! -e "$2/${1##*/}" ] && cp -r "$@";;
  -ls) echo "Found some items"; find "$1" -mindepth 1 -maxdepth 1 | sort | list;;
  -lsr) find "$1" -mindepth 1 | sort | list;;
esac
"""


@pytest.fixture(autouse=True)
def hadoop(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("HADOOP_HOME", str(tmp_path))
    monkeypatch.setattr(HDFSClient, "retry_seconds", 0)
    for name, text in {"bin/hadoop": HADOOP, "local/a b; c": "first\n", "local/sub/d": "second"}.items():
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_text(text)
    Path("bin/hadoop").chmod(0o755)


@pytest.fixture
def util():
    made = FleetUtil()
    made._fleet = Fleet()
    made._fleet.init(RoleMakerBase())
    return made


def test_folders_go_there_and_back():
    client = HDFSClient("$HADOOP_HOME", {"hadoop.job.ugi": "me,secret"})
    assert client.makedirs("remote/deep") and client.ls("absent") == []
    client.upload("remote/deep", "local")
    assert client.ls("remote/deep") == ["remote/deep/a b; c", "remote/deep/sub"]
    assert client.lsr("remote", excludes=["remote/deep/a b; c"]) == ["remote/deep/sub/d"]
    assert client.cat("remote/deep/a b; c") == "first"
    assert sorted(client.download("remote/deep", "back")) == ["back/a b; c", "back/sub/d"]
    assert client.rename("remote/deep", "remote/other") and client.delete("remote") and not client.is_exist("remote")
    assert Path("calls").read_text().startswith("fs -Dhadoop.job.ugi=me,secret -test -e")


def test_a_failed_command_is_tried_again():
    Path("outage").touch()
    assert HDFSClient(".", {}).is_exist("local")
    assert Path("calls").read_text().count("\n") == 2


def test_a_missing_hadoop_is_logged(caplog):
    assert not HDFSClient("nowhere", {}).is_exist("local")
    assert "can't run nowhere/bin/hadoop" in caplog.text


def test_overwriting_one_file_keeps_the_others():
    client = contrib.HDFSClient(".", {})
    contrib.multi_upload(client, "remote", "local", multi_processes=1)
    assert not client.upload("remote", "local/a b; c") and client.upload("remote", "local/a b; c", overwrite=True)
    assert contrib.multi_download(client, "remote", "back", 1, 2) == ["back/sub/d"]
    assert Path("back/sub/d").read_text() == "second"


def test_done_files_give_back_the_last_pass(util):
    cluster = "afs://cluster", "me,secret"
    assert util.get_last_save_model("out", *cluster)[:3] == [-1, -1, ""]
    for pass_id in (-1, 1, 2, 1):
        util.write_model_donefile("out", 20190722, pass_id, 7, *cluster)
        util.write_xbox_donefile("out", 20190722, pass_id, 7, ["a", "b"], cluster[0] + "/", cluster[1])
    assert Path("out/donefile.txt").read_text().splitlines()[0] == "20190722\t7\tout/20190722/0/\t-1\t0"
    assert util.get_last_save_model("out", *cluster) == [20190722, 2, "out/20190722/2/", 7]
    assert util.get_last_save_xbox("out", *cluster) == [20190722, 2, "afs://cluster/out/20190722/delta-2", 7]
    assert util.get_last_save_xbox_base("out", *cluster) == [20190722, "afs://cluster/out/20190722/base", 7]


def test_global_metrics_are_those_of_the_samples(util):
    predicted, label = fluid.data("p", [None, 1]), fluid.data("y", [None, 1], "int64")
    auc, _, stats = fluid.layers.auc(fluid.layers.concat([1 - predicted, predicted], 1), label)
    sums = fluid.contrib.layers.ctr_metric_bundle(predicted, fluid.layers.cast(label, "float32"))
    random, executor = np.random.RandomState(0), fluid.Executor()
    p = random.uniform(0.1, 0.9, (500, 1)).astype("float32")
    y = (random.rand(500, 1) < p).astype("int64")
    executor.run(fluid.default_startup_program())
    (expected,) = executor.run(feed={"p": p, "y": y}, fetch_list=[auc])
    found = util.get_global_metrics(None, *(variable.name for variable in (*stats[2:], *sums)))
    rates = [y.mean(), p.mean(), y.mean() / p.mean()]
    np.testing.assert_allclose(found[2:7], [abs(p - y).mean(), np.sqrt(((p - y) ** 2).mean()), *rates], rtol=1e-4)
    assert (found[0], found[-1]) == (pytest.approx(expected[0]), 500)
    util.set_zero(stats[2].name)
    assert util.get_global_auc(None, stats[2].name, stats[3].name) == 0.5
    assert util.get_global_auc(None, "absent") is None


def test_bucket_error_counts_only_buckets_with_enough_samples():
    assert click_metrics.bucket_error(np.array([0, 1, 600, 0]), np.array([0, 9, 400, 0])) == pytest.approx(0.2)


def test_passes_of_a_day(util):
    passes = util.get_online_pass_interval("{20190720..20190729}", "{0..23}", 30, 2, False)
    assert (len(passes), passes[0], passes[-1]) == (24, ["0000", "0030"], ["2300", "2330"])


def test_a_saved_program_is_converted_listed_and_tried(util):
    x = fluid.data("x", [None, 2])
    out = fluid.layers.fc(x, 1, param_attr=fluid.initializer.Constant(2.0))
    fluid.Executor().run(fluid.default_startup_program())
    fluid.io.save_inference_model("model", ["x"], [out], fluid.Executor())
    text = util.program_type_trans("model", "__model__", False)
    util.parse_program_proto(f"model/{text}", True, ".")
    assert "'type': 'mul'" in Path("ops.log").read_text()
    assert utils.check_pruned_program_vars(fluid.default_main_program(), utils.load_program("model/__model__"))
    Path("x.txt").write_text("1 2\n")
    feed = SimpleNamespace(
        feeded_vars_names=["x"], feeded_vars_dims=[2], feeded_vars_types=["float32"], feeded_vars_filelist=["x.txt"]
    )
    assert utils.check_saved_vars_try_dump("model", text, True, feed, SimpleNamespace(fetch_vars_names=None)) == [6]


def test_the_dense_model_is_refreshed_and_uploaded(util):
    x, program, executor = fluid.data("x", [None, 2]), fluid.default_main_program(), fluid.Executor()
    out, refreshed = fluid.layers.fc(x, 1), []
    executor.run(fluid.default_startup_program())
    util._fleet.main_program = SimpleNamespace(_parameters_on_pservers=SimpleNamespace(refresh=refreshed.append))
    shared, place = (executor, fluid.global_scope(), program), ("out", 20190722, 3, "afs://cluster", "me,secret")
    util.save_paddle_inference_model(*shared, [x], [out], *place)
    util.save_paddle_params(*shared, "dense", *place, var_names=["fc_0.w_0"])
    assert sorted(os.listdir("out/20190722/delta-3/dnn_plugin")) == ["__model__", "dense", "params"]
    assert refreshed == [program, program]
