"""The files in deploy/ pass their own tools' checks, and the commands inside them work."""

import importlib.metadata
import json
import os
import re
import shlex
import shutil
import signal
import socket
import subprocess
import sys
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import fsspec
import jsonschema
import kubernetes_validate
import pandas as pd
import pytest
import yaml
from distributed import Client
from moto.server import ThreadedMotoServer
from numpy.testing import assert_array_equal
from phantoms import blobs

import adaslic

DEPLOY = Path(__file__).parents[2] / "deploy"
CRONJOB, DASKJOB, POLICY = (
    document
    for name in ("cronjob", "daskjob")
    for document in yaml.safe_load_all((DEPLOY / "kubernetes" / f"{name}.yaml").read_text())
)
SCAN = adaslic.Volume(blobs(), spacing=1)


@pytest.fixture(autouse=True)
def installed(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PATH", str(Path(sys.executable).parent), prepend=os.pathsep)
    SCAN.save("scans/a.nii.gz")


@pytest.fixture
def bucket(monkeypatch):
    """s3://cohort on loopback, with the variables that the pods get from their secret."""
    server = ThreadedMotoServer("127.0.0.1", 0, verbose=False)
    server.start()
    endpoint = "http://{}:{}".format(*server.get_host_and_port())
    secret = {"ENDPOINT_URL": endpoint, "ACCESS_KEY_ID": "test", "SECRET_ACCESS_KEY": "test"}
    for name, value in {**secret, "EC2_METADATA_DISABLED": "true"}.items():
        monkeypatch.setenv(f"AWS_{name}", value)
    options = {"key": "test", "secret": "test", "endpoint_url": endpoint}
    files = fsspec.filesystem("s3", **options)
    files.mkdir("cohort")
    files.put("scans/a.nii.gz", "cohort/scans/site/a.nii.gz")
    yield options
    files.rm("cohort", recursive=True)
    server.stop()


def run(command):
    done = subprocess.run(command, capture_output=True, text=True, timeout=300)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout + done.stderr


@contextmanager
def started(command):
    with subprocess.Popen(command, start_new_session=True) as process:
        try:
            yield process
        finally:
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)


def command_of(pod, **variables):
    (container,) = pod["spec"]["containers"]
    assert container["image"] == f"adaslic:{adaslic.__version__}"
    words = container["command"] + container["args"]
    return [re.sub(r"\$\((\w+)\)", lambda found: variables[found[1]], word) for word in words]


def assert_segmented(store, options=None):
    expected = adaslic.segment(SCAN, size=8)
    assert_array_equal(adaslic.open(store, storage_options=options).labels, expected.labels)
    return expected.n_segments


@pytest.mark.parametrize("manifest", [CRONJOB, POLICY], ids=["cronjob", "policy"])
def test_kubernetes_accepts(manifest):
    kubernetes_validate.validate(manifest, "1.31", strict=True)
    with pytest.raises(kubernetes_validate.ValidationError):
        kubernetes_validate.validate(
            {**manifest, "spec": {**manifest["spec"], "typo": 1}}, "1.31", strict=True
        )


def test_the_dask_operator_accepts_the_job():
    def closed(schema):
        """A cluster would drop an unknown field in silence."""
        if isinstance(schema.get("properties"), dict):
            schema.setdefault("additionalProperties", False)
        return schema

    (crd,) = (file for file in importlib.metadata.files("dask-kubernetes") if file.match("crds/daskjob.yaml"))
    definition = yaml.load(crd.read_text(), yaml.CSafeLoader)["spec"]
    (version,) = definition["versions"]
    schema = json.loads(
        json.dumps(version["schema"]["openAPIV3Schema"]["properties"]["spec"]), object_hook=closed
    )
    assert DASKJOB["apiVersion"] == f"{definition['group']}/{version['name']}"
    validator = jsonschema.Draft4Validator(schema)
    validator.validate(DASKJOB["spec"])
    assert not validator.is_valid(
        {**DASKJOB["spec"], "job": {"spec": {"containers": [{"name": "a", "arg": 1}]}}}
    )


def test_the_cronjobs_command(bucket):
    command = command_of(CRONJOB["spec"]["jobTemplate"]["spec"]["template"])
    assert "1 done, 0 skipped, 0 failed" in run(command)
    count = assert_segmented("s3://cohort/supervoxels/site_a.zarr", bucket)
    assert len(pd.read_csv("s3://cohort/supervoxels/features.csv", storage_options=bucket)) == count


def test_the_daskjobs_commands(bucket, monkeypatch):
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = str(probe.getsockname()[1])
    variables = {"DASK_SCHEDULER_ADDRESS": f"tcp://127.0.0.1:{port}", "DASK_WORKER_NAME": "worker"}
    loopback = ["--host", "127.0.0.1", "--dashboard-address", "127.0.0.1:0"]
    cluster = DASKJOB["spec"]["cluster"]["spec"]
    with ExitStack() as stack:
        stack.enter_context(started([*command_of(cluster["scheduler"]), *loopback, "--port", port]))
        for name, value in variables.items():
            monkeypatch.setenv(name, value)
        stack.enter_context(started([*command_of(cluster["worker"], **variables), *loopback]))
        assert "1 done" in run(command_of(DASKJOB["spec"]["job"]))
        monkeypatch.delenv("DASK_SCHEDULER_ADDRESS")
        with Client(variables["DASK_SCHEDULER_ADDRESS"]) as client:
            assert "case" in client.run_on_scheduler(
                lambda dask_scheduler: list(dask_scheduler.task_prefixes)
            )
    assert_segmented("s3://cohort/supervoxels/site_a.zarr", bucket)


def test_the_slurm_script(tmp_path, monkeypatch):
    """SLURM's two commands are stood in for: a job runs here and now, and its id is its process's."""
    stand_ins = {
        "sbatch": 'cp "$1" job.sh; bash job.sh >job.log 2>&1 & echo "Submitted batch job $!"',
        "scancel": "true",
    }
    for name, script in stand_ins.items():
        Path(name).write_text(f"#!/bin/sh\n{script}\n")
        Path(name).chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path), prepend=os.pathsep)
    monkeypatch.setenv("DASK_JOBQUEUE__SLURM__INTERFACE", "lo")
    monkeypatch.setenv("DASK_JOBQUEUE__SLURM__WORKER_EXTRA_ARGS", "['--dashboard-address', '127.0.0.1:0']")
    arguments = ["--jobs", "1", "--job-cores", "1", "--job-memory", "4GiB", "scans", "out", "--size", "8"]
    with started([DEPLOY / "slurm/cohort.sbatch", *arguments]) as script:
        assert script.wait(300) == 0
    job = Path("job.sh").read_text()
    assert "#SBATCH --mem=4G" in job and "tls://127.0.0.1" in job
    assert_segmented("out/a.zarr")


@pytest.mark.skipif(not shutil.which("systemd-analyze"), reason="needs systemd-analyze on PATH")
def test_systemd_accepts_the_units():
    assert run(["systemd-analyze", "verify", "--recursive-errors=no", *(DEPLOY / "systemd").iterdir()]) == ""


def test_the_services_command():
    (line,) = re.findall(r"^ExecStart=(.*)", (DEPLOY / "systemd/adaslic.service").read_text(), re.MULTILINE)
    run(shlex.split(line.replace("/srv/", "").replace("/var/lib/", "")))
    assert_segmented("adaslic/supervoxels/a.zarr")


def test_the_dockerfiles_commands():
    """No engine builds it. Its files are those that a build gets, and its Python runs."""
    lines = (DEPLOY / "Dockerfile").read_text().replace("\\\n", "").splitlines()
    steps = [line.split(" ", 1) for line in lines if line[:1].isupper()]
    copied = {name for step, rest in steps if step == "COPY" for name in rest.split()[:-1]}
    assert copied == set(re.findall(r"^!(.*)", (DEPLOY.parent / ".dockerignore").read_text(), re.MULTILINE))
    assert all((DEPLOY.parent / name).exists() for name in copied)
    (warming,) = (rest for step, rest in steps if step == "RUN" and rest.startswith("python"))
    run(["sh", "-c", warming.partition("&&")[0]])
    assert "batch" in run(json.loads(dict(steps)["CMD"]))
    assert int(dict(steps)["USER"]) > 0
