"""`FleetUtil`: metrics over all workers, and a click model's checkpoints and done-files by day and pass."""

from __future__ import annotations

import json
import logging
import math
import os
import re
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from fluid_on_torch.core.places import CPUPlace
from fluid_on_torch.core.scope import Scope, global_scope, scope_guard
from fluid_on_torch.framework import Program
from fluid_on_torch.incubate.fleet import click_metrics, parameter_server, program_tools, pslib
from fluid_on_torch.incubate.fleet.hdfs import HDFSClient
from fluid_on_torch.io import files

__all__ = ["FleetUtil"]

_logger = logging.getLogger(__name__)
_HOME = "$HADOOP_HOME"
_CLICKED, _UNCLICKED = "_generated_var_2", "_generated_var_3"
_METRICS = ("AUC", "BUCKET_ERROR", "MAE", "RMSE", "Actural_CTR", "Predicted_CTR", "COPC", "MEAN Q_VALUE")
"""As Paddle spells them, since scripts search their logs for these."""


def _client(name: str, ugi: str, home: str) -> HDFSClient:
    return HDFSClient(home, {"fs.default.name": name, "hadoop.job.ugi": ugi})


def _served_folder(output_path: str, day: Any, pass_id: Any) -> str:
    """Where the model for serving goes. Pass -1 is a day's base."""
    return f"{output_path.rstrip('/')}/{day}/{'base' if str(pass_id) == '-1' else f'delta-{pass_id}'}"


def _served_entry(line: str) -> tuple[int, int, str, int]:
    """The day, pass, folder and key of a line of an xbox done-file."""
    entry = json.loads(line)
    folder = entry["input"].rpartition("/")[0]
    day, name = folder.split("/")[-2:]
    return int(day), -1 if name == "base" else int(name.rpartition("-")[2]), folder, int(entry["key"])


def _hours(text: str) -> list[int]:
    """The numbers of a list such as "0 1 2", or the ends of a range such as "{0..23}"."""
    return [int(number) for number in re.findall(r"\d+", text)]


class FleetUtil:
    """Helpers for the workers of a parameter-server job. Every worker makes each call, and the first one writes.

    Args:
        mode: Which fleet the job uses: "pslib" or "transpiler".
    """

    def __init__(self, mode: str = "pslib") -> None:
        if mode not in ("pslib", "transpiler"):
            raise ValueError(f"FleetUtil: mode must be 'pslib' or 'transpiler', got {mode!r}")
        self._fleet: Any = pslib.fleet if mode == "pslib" else parameter_server.fleet

    def _on_first_worker(self, action: Callable[[], Any]) -> None:
        if self._fleet.worker_index() == 0:
            action()
        self._fleet.barrier_worker()

    def rank0_print(self, s: Any) -> None:
        if self._fleet.worker_index() == 0:
            print(s, flush=True)

    def rank0_info(self, s: Any) -> None:
        if self._fleet.worker_index() == 0:
            _logger.info(s)

    def rank0_error(self, s: Any) -> None:
        if self._fleet.worker_index() == 0:
            _logger.error(s)

    # Metrics

    def set_zero(self, var_name: str, scope: Scope | None = None, place: Any = None, param_type: str = "int64") -> None:
        """Clear a variable that accumulates a metric."""
        tensor = (scope or global_scope()).var(var_name).get_tensor()
        tensor.set(np.zeros(tensor.shape(), param_type), place or CPUPlace())

    def _totals(self, scope: Scope | None, *names: str) -> list[np.ndarray] | None:
        """The first row of each variable, summed over the workers. None if a variable is missing."""
        found = [(scope or global_scope()).find_var(name) for name in names]
        if None in found:
            self.rank0_print(f"the Scope has no variable {names[found.index(None)]}")
            return None
        rows = [np.atleast_2d(np.array(variable.get_tensor()))[0] for variable in found if variable is not None]
        for row in rows:
            self._fleet.all_reduce_worker(row.copy(), row)
        return rows

    def get_global_auc(
        self, scope: Scope | None = None, stat_pos: str = _CLICKED, stat_neg: str = _UNCLICKED
    ) -> float | None:
        """The AUC of all workers' samples, from the buckets of `layers.auc`."""
        buckets = self._totals(scope, stat_pos, stat_neg)
        return None if buckets is None else click_metrics.area_under_curve(*buckets)

    def print_global_auc(
        self, scope: Scope | None = None, stat_pos: str = _CLICKED, stat_neg: str = _UNCLICKED, print_prefix: str = ""
    ) -> None:
        self.rank0_print(f"{print_prefix} global auc = {self.get_global_auc(scope, stat_pos, stat_neg)}")

    def get_global_metrics(
        self,
        scope: Scope | None = None,
        stat_pos_name: str = _CLICKED,
        stat_neg_name: str = _UNCLICKED,
        sqrerr_name: str = "sqrerr",
        abserr_name: str = "abserr",
        prob_name: str = "prob",
        q_name: str = "q",
        pos_ins_num_name: str = "pos",
        total_ins_num_name: str = "total",
    ) -> list[Any]:
        """AUC, bucket error, MAE, RMSE, the actual and predicted click rates, their ratio, mean q, and the count.

        The names after the first two are those of the results of `contrib.layers.ctr_metric_bundle`.
        """
        sums = sqrerr_name, abserr_name, prob_name, q_name, pos_ins_num_name, total_ins_num_name
        if (totals := self._totals(scope, stat_pos_name, stat_neg_name, *sums)) is None:
            return [None] * 9
        count = totals[-1][0]
        squared, absolute, predicted, q, actual = (total[0] / count for total in totals[2:-1])
        by_bucket = click_metrics.area_under_curve(*totals[:2]), click_metrics.bucket_error(*totals[:2])
        ratio = actual / predicted if predicted > 1e-6 else 0.0
        return [*by_bucket, absolute, math.sqrt(squared), actual, predicted, ratio, q, int(count)]

    def print_global_metrics(
        self,
        scope: Scope | None = None,
        stat_pos_name: str = _CLICKED,
        stat_neg_name: str = _UNCLICKED,
        sqrerr_name: str = "sqrerr",
        abserr_name: str = "abserr",
        prob_name: str = "prob",
        q_name: str = "q",
        pos_ins_num_name: str = "pos",
        total_ins_num_name: str = "total",
        print_prefix: str = "",
    ) -> None:
        sums = sqrerr_name, abserr_name, prob_name, q_name, pos_ins_num_name, total_ins_num_name
        *figures, count = self.get_global_metrics(scope, stat_pos_name, stat_neg_name, *sums)
        if count is not None:
            shown = " ".join(f"{name}={figure:.6f}" for name, figure in zip(_METRICS, figures))
            self.rank0_print(f"{print_prefix} global {shown} Ins number={count}")

    # The servers' checkpoints. A mode other than 0 is refused by the fleet, which saves whole checkpoints only.

    def load_fleet_model_one_table(self, table_id: int, path: str) -> None:
        self._fleet.load_one_table(table_id, path)

    def load_fleet_model(self, path: str, mode: int = 0) -> None:
        self._fleet.load_model(path, mode=mode)

    def save_fleet_model(self, path: str, mode: int = 0) -> None:
        self._fleet.save_persistables(None, path, mode=mode)

    def load_model(self, output_path: str, day: Any, pass_id: Any) -> None:
        self.load_fleet_model(f"{output_path}/{day}/{pass_id}/")

    def save_model(self, output_path: str, day: Any, pass_id: Any) -> None:
        self.save_fleet_model(f"{output_path}/{day}/{pass_id}/")

    def save_batch_model(self, output_path: str, day: Any) -> None:
        self.save_fleet_model(f"{output_path}/{day}/0/", mode=3)

    def save_delta_model(self, output_path: str, day: Any, pass_id: Any) -> None:
        self.save_fleet_model(f"{output_path}/{day}/delta-{pass_id}/", mode=1)

    def save_xbox_base_model(self, output_path: str, day: Any) -> None:
        self.save_fleet_model(f"{output_path}/{day}/base/", mode=2)

    def save_cache_model(self, output_path: str, day: Any, pass_id: Any, mode: int = 1, **kwargs: Any) -> Any:
        return self._fleet.save_cache_model(None, _served_folder(output_path, day, pass_id), mode=mode, **kwargs)

    def save_cache_base_model(self, output_path: str, day: Any, **kwargs: Any) -> Any:
        return self.save_cache_model(output_path, day, -1, 2, **kwargs)

    # The dense part, for serving

    def pull_all_dense_params(self, scope: Scope, program: Program) -> None:
        """Bring the first worker's parameters up to date with the servers'."""
        self._fleet.barrier_worker()
        with scope_guard(scope):
            self._on_first_worker(lambda: self._fleet.main_program._parameters_on_pservers.refresh(program))

    def _publish(
        self,
        save: Callable[[], Any],
        scope: Scope,
        program: Program,
        client: HDFSClient,
        target: str,
        put: Callable[[], Any],
    ) -> None:
        self.pull_all_dense_params(scope, program)
        with scope_guard(scope):
            self._on_first_worker(save)
        self._on_first_worker(lambda: client.makedirs(target))
        self._on_first_worker(put)

    def save_paddle_inference_model(
        self,
        executor: Any,
        scope: Scope,
        program: Program,
        feeded_vars: list[Any],
        target_vars: list[Any],
        output_path: str,
        day: Any,
        pass_id: Any,
        hadoop_fs_name: str,
        hadoop_fs_ugi: str,
        hadoop_home: str = _HOME,
        save_combine: bool = True,
    ) -> None:
        """Save to the local folder `inference_model`, and upload that into the pass's `dnn_plugin`."""
        client, folder = _client(hadoop_fs_name, hadoop_fs_ugi, hadoop_home), "inference_model"
        target, fed = f"{_served_folder(output_path, day, pass_id)}/dnn_plugin/", [x.name for x in feeded_vars]
        combined = "params" if save_combine else None
        self._publish(
            lambda: files.save_inference_model(folder, fed, target_vars, executor, program.clone(), None, combined),
            scope,
            program,
            client,
            target,
            lambda: client.upload(target, folder),
        )

    def save_paddle_params(
        self,
        executor: Any,
        scope: Scope,
        program: Program,
        model_name: str,
        output_path: str,
        day: Any,
        pass_id: Any,
        hadoop_fs_name: str,
        hadoop_fs_ugi: str,
        hadoop_home: str = _HOME,
        var_names: Any = None,
        save_combine: bool = True,
    ) -> None:
        """Save `var_names` to the local file or folder `model_name`, and upload that into the pass's `dnn_plugin`."""
        client = _client(hadoop_fs_name, hadoop_fs_ugi, hadoop_home)
        target = f"{_served_folder(output_path, day, pass_id)}/dnn_plugin/"
        variables = [program.global_block().var(name) for name in var_names]
        folder, file, upload = (
            ("./", model_name, client.upload) if save_combine else (model_name, None, client.upload_dir)
        )
        self._publish(
            lambda: files.save_vars(executor, folder, program, vars=variables, filename=file),
            scope,
            program,
            client,
            target,
            lambda: upload(target, model_name),
        )

    # Done-files

    def _append(
        self, client: HDFSClient, folder: str, name: str, line: str, is_new: Callable[[list[str]], bool]
    ) -> None:
        """Add a line to a file on HDFS, if `is_new` says so of its lines. The old file stays until the new is there."""

        def append() -> None:
            lines = client.cat(target := f"{folder}/{name}").splitlines()
            if lines and not is_new(lines):
                return self.rank0_error(f"{target} already covers this pass, and is left as it is")
            with tempfile.TemporaryDirectory() as scratch:
                Path(scratch, f"{name}.new").write_text("\n".join([*lines, line, ""]), encoding="utf-8")
                client.makedirs(folder)
                client.delete(f"{target}.new")
                client.upload(folder, scratch)
            if not client.rename(f"{target}.new", target, overwrite=True):
                raise OSError(f"could not write {target} to HDFS")

        self._on_first_worker(append)

    def write_model_donefile(
        self,
        output_path: str,
        day: Any,
        pass_id: Any,
        xbox_base_key: Any,
        hadoop_fs_name: str,
        hadoop_fs_ugi: str,
        hadoop_home: str = _HOME,
        donefile_name: str = "donefile.txt",
    ) -> None:
        """Note a checkpoint, for `get_last_save_model`."""
        folder = f"{output_path.rstrip('/')}/{day}/{0 if int(pass_id) == -1 else pass_id}/"

        def is_new(lines: list[str]) -> bool:
            return (int(day), int(pass_id)) not in [
                (int(x[0]), int(x[3])) for x in (line.split("\t") for line in lines)
            ]

        client = _client(hadoop_fs_name, hadoop_fs_ugi, hadoop_home)
        self._append(client, output_path, donefile_name, f"{day}\t{int(xbox_base_key)}\t{folder}\t{pass_id}\t0", is_new)

    def write_xbox_donefile(
        self,
        output_path: str,
        day: Any,
        pass_id: Any,
        xbox_base_key: Any,
        data_path: str | list[str],
        hadoop_fs_name: str,
        hadoop_fs_ugi: str,
        monitor_data: Any = None,
        hadoop_home: str = _HOME,
        donefile_name: str | None = None,
    ) -> None:
        """Note a model for serving, for `get_last_save_xbox`. As in Paddle, `monitor_data` is not written."""
        is_base, job, instance = int(pass_id) == -1, os.environ.get("JOB_ID", ""), os.environ.get("INSTANCE_ID", "")
        folder = re.sub("^(hdfs|afs):", "", _served_folder(output_path, day, pass_id))
        entry = {
            "id": str(int(xbox_base_key if is_base else time.time())),
            "key": str(int(xbox_base_key)),
            "input": f"{hadoop_fs_name}{folder}/000",
            "record_count": "111111",
            "partition_type": "2",
            "job_name": "default_job_name",
            "ins_tag": "feasign",
            "ins_path": ",".join(data_path) if isinstance(data_path, list) else data_path,
            "job_id": instance[instance.find(job) : instance.find("--")]
            if job in instance and "--" in instance
            else job,
            "monitor_data": "",
            "monitor_path": f"{output_path.rstrip('/')}/monitor/{day}.txt",
            "mpi_size": str(self._fleet.worker_num()),
        }
        self._append(
            _client(hadoop_fs_name, hadoop_fs_ugi, hadoop_home),
            output_path,
            donefile_name or f"xbox_{'base' if is_base else 'patch'}_done.txt",
            json.dumps(entry),
            lambda lines: (int(day), int(pass_id)) > _served_entry(lines[-1])[:2],
        )

    def write_cache_donefile(
        self,
        output_path: str,
        day: Any,
        pass_id: Any,
        key_num: int,
        hadoop_fs_name: str,
        hadoop_fs_ugi: str,
        hadoop_home: str = _HOME,
        donefile_name: str = "sparse_cache.meta",
        **kwargs: Any,
    ) -> None:
        """Describe a table's cache. `kwargs` may give `table_id` and `file_num`."""
        folder = f"{_served_folder(output_path, day, pass_id)}/{kwargs.get('table_id', 0):03d}_cache"
        text = f"file_prefix:part\npart_num:{kwargs.get('file_num', 16)}\nkey_num:{int(key_num)}"
        self._append(_client(hadoop_fs_name, hadoop_fs_ugi, hadoop_home), folder, donefile_name, text, lambda _: False)

    def get_last_save_model(
        self, output_path: str, hadoop_fs_name: str, hadoop_fs_ugi: str, hadoop_home: str = _HOME
    ) -> list[Any]:
        """The day, pass, folder and key of the last checkpoint. With none: -1, -1, "" and a new key."""
        if not (text := _client(hadoop_fs_name, hadoop_fs_ugi, hadoop_home).cat(f"{output_path}/donefile.txt")):
            return [-1, -1, "", int(time.time())]
        day, key, folder, pass_id, *_ = text.splitlines()[-1].split("\t")
        return [int(day), int(pass_id), folder, int(key)]

    def get_last_save_xbox(
        self, output_path: str, hadoop_fs_name: str, hadoop_fs_ugi: str, hadoop_home: str = _HOME
    ) -> list[Any]:
        """The same, of the last delta for serving."""
        text = _client(hadoop_fs_name, hadoop_fs_ugi, hadoop_home).cat(f"{output_path}/xbox_patch_done.txt")
        return list(_served_entry(text.splitlines()[-1])) if text else [-1, -1, "", int(time.time())]

    def get_last_save_xbox_base(
        self, output_path: str, hadoop_fs_name: str, hadoop_fs_ugi: str, hadoop_home: str = _HOME
    ) -> list[Any]:
        """The day, folder and key of the last base for serving. With none: -1, -1 and a new key."""
        if not (text := _client(hadoop_fs_name, hadoop_fs_ugi, hadoop_home).cat(f"{output_path}/xbox_base_done.txt")):
            return [-1, -1, int(time.time())]
        day, _, folder, key = _served_entry(text.splitlines()[-1])
        return [day, folder, key]

    def get_online_pass_interval(
        self, days: str, hours: str, split_interval: int, split_per_pass: int, is_data_hourly_placed: bool
    ) -> list[list[str]]:
        """The folders of data, as HH or HHMM, that each pass of a day reads. Every day has the same."""
        bounds, per_pass = _hours(hours), int(split_per_pass)
        starts = [divmod(minute, 60) for minute in range(0, 24 * 60, int(split_interval))]
        names = [
            f"{h:02d}{m:02d}"[: 2 if is_data_hourly_placed else 4] for h, m in starts if bounds[0] <= h <= bounds[-1]
        ]
        return [names[start : start + per_pass] for start in range(0, len(names) - per_pass + 1, per_pass)]

    # Saved Programs

    def program_type_trans(self, prog_dir: str, prog_fn: str, is_text: bool) -> str:
        return program_tools.program_type_trans(prog_dir, prog_fn, is_text)

    def draw_from_program(self, program: Program, output_dir: str, output_name: str) -> None:
        program_tools.graphviz(program.global_block(), output_dir, output_name)

    def draw_from_program_file(self, model_filename: str, is_text: bool, output_dir: str, output_filename: str) -> None:
        self.draw_from_program(program_tools.load_program(model_filename, is_text), output_dir, output_filename)

    def parse_program_proto(self, prog_path: str, is_text: bool, output_dir: str) -> None:
        program_tools.parse_program(program_tools.load_program(prog_path, is_text), output_dir)

    def check_two_programs(self, config: Any) -> bool:
        """Whether a pruned Program's variables fit those of the Program that was trained."""
        trained = program_tools.load_program(config.train_prog_path, config.is_text_train_program)
        pruned = program_tools.load_program(config.pruned_prog_path, config.is_text_pruned_program)
        if config.draw:
            self.draw_from_program(pruned, os.path.dirname(config.pruned_prog_path), config.draw_out_name)
        return program_tools.check_pruned_program_vars(trained, pruned)

    def check_vars_and_dump(self, config: Any) -> list[Any]:
        """Load a saved model, and return its results for one batch."""
        model = config.dump_model_dir, config.dump_program_filename, config.is_text_dump_program
        return program_tools.check_saved_vars_try_dump(
            *model, config.feed_config, config.fetch_config, config.batch_size, config.save_params_filename
        )
