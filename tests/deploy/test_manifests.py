import base64
import json
import os
import re
import subprocess
from importlib.util import find_spec
from pathlib import Path

import jsonschema
import pytest
import yaml
from graphs import command

import graphmill as gm
from graphmill.common.files import locate
from graphmill.deploy.manifests import Plan, kuberay, launcher, slurm

AWKWARD = "it's $(touch made) `touch made`"
JOB = {
    "name": "9_Papers." + "x" * 60,
    "graph": f"s3://bucket/{AWKWARD}",
    "task": {"type": "node_classification", "label": AWKWARD},
    "model": {"type": "gat"},
    "resources": {"workers": [2, 4], "gpus_per_worker": 1},
}
PLAN = Plan(gm.Job(**JOB), locate(f"s3://bucket/{AWKWARD}"), "registry/graphmill:1")


def strict(schema):
    """Kubernetes drops or refuses fields that a schema does not name."""
    if isinstance(schema, dict):
        closed = (
            {"additionalProperties": False}
            if schema.get("type") == "object" and "properties" in schema
            else {}
        )
        return closed | {key: strict(value) for key, value in schema.items()}
    return schema


def assert_is_the_job(text):
    job = gm.Job.model_validate(yaml.safe_load(text))
    assert job.model_dump(exclude={"resources"}) == PLAN.job.model_dump(exclude={"resources"})
    assert (job.resources.address, job.resources.workers) == ("auto", (2, 4))


@pytest.mark.parametrize("standing", [False, True])
def test_kuberay_takes_the_manifests(standing):
    if "GRAPHMILL_REFERENCE" not in os.environ:
        pytest.skip("GRAPHMILL_REFERENCE is not set")
    documents = {document["kind"]: document for document in yaml.safe_load_all(kuberay(PLAN, standing))}
    ours = documents["RayCluster" if standing else "RayJob"]
    path = Path(os.environ["GRAPHMILL_REFERENCE"], "schemas", f"{ours['kind'].lower()}s.json")
    schema = strict(json.loads(path.read_text()))
    jsonschema.Draft4Validator(schema).validate(ours)
    assert not jsonschema.Draft4Validator(schema).is_valid(ours | {"spec": ours["spec"] | {"typo": 1}})
    assert re.fullmatch(r"[a-z][-a-z0-9]{0,45}[a-z0-9]", ours["metadata"]["name"])
    cluster = ours["spec"].get("rayClusterSpec", ours["spec"])
    assert cluster["authOptions"]["mode"] == "token"
    (workers,) = cluster["workerGroupSpecs"]
    assert workers["template"]["spec"]["containers"][0]["resources"]["limits"]["nvidia.com/gpu"] == 1
    if standing:  # a scheduler's pod has the schema of a worker's
        swapped = cluster | {
            "workerGroupSpecs": [workers | {"template": documents["Deployment"]["spec"]["template"]}]
        }
        jsonschema.Draft4Validator(schema).validate(ours | {"spec": swapped})
    else:
        assert ours["spec"]["shutdownAfterJobFinishes"]
        assert_is_the_job(documents["ConfigMap"]["data"]["job.yaml"])


def test_rays_launcher_takes_its_file():
    settings = yaml.safe_load(launcher(PLAN, "eu-west-1", None))
    schema = Path(find_spec("ray").origin).parent / "autoscaler" / "ray-schema.json"
    jsonschema.validate(settings, json.loads(schema.read_text()))
    assert settings["auth_mode"] == "token"
    assert_is_the_job(base64.b64decode(settings["head_setup_commands"][0].split()[1]))


def test_the_slurm_script_runs_no_text_of_the_jobs():
    Path("bin").mkdir()
    seen = 'echo "$GRAPHMILL_WORKSPACE" > workspace; echo ${#RAY_AUTH_TOKEN} > token; cp "$2" job'
    for name, body in {"ray": ":", "srun": ":", "graphmill": seen, "python": "echo 0123"}.items():
        Path("bin", name).write_text(f"#!/bin/sh\n{body}\n")
        Path("bin", name).chmod(0o755)
    variables = {"SLURM_JOB_ID": "7", "SLURM_JOB_NUM_NODES": "3", "TMPDIR": str(Path.cwd())}
    subprocess.run(["bash", "-c", slurm(PLAN)], env=variables | {"PATH": f"bin:{os.defpath}"}, check=True)
    assert (Path("workspace").read_text(), Path("token").read_text()) == (f"{PLAN.workspace}\n", "4\n")
    assert_is_the_job(Path("job").read_text())
    assert not Path("made").exists()


def test_a_new_cluster_needs_s3():
    Path("job.yaml").write_text(yaml.safe_dump(JOB))
    done = command("deploy", "kuberay", "job.yaml")
    assert done.returncode == 2
    assert "graphmill-workspace is on this machine" in done.stderr
