"""Files that start a cluster for a job: for KubeRay, Ray's cluster launcher and Slurm. All turn tokens on."""

import base64
import re
import shlex
from dataclasses import dataclass
from importlib.metadata import version
from typing import Any

import yaml

from graphmill.common.errors import InputError
from graphmill.common.files import Place
from graphmill.common.s3 import S3Path
from graphmill.deploy.job import Job

_CPUS, _GB_FOR_EACH_CPU = 8, 4  # for a worker, unless the job or the command says otherwise
_HEAD_CPUS = 4
_MAX_NAME = 36  # KubeRay adds to it, and allows 47 for a job

# A machine that falls silent as workers are placed on it stalls all placement for this long. Default: 120 s.
RAY_SETTINGS = {"RAY_grpc_client_keepalive_timeout_ms": "20000"}


@dataclass(frozen=True)
class Plan:
    """One worker on each machine, or in each pod."""

    job: Job
    workspace: Place
    image: str
    memory_gb: int | None = None

    @property
    def name(self) -> str:
        name = re.sub(r"[^a-z0-9]+", "-", self.job.name.lower()).strip("-")
        return (name if name[:1].isalpha() else f"job-{name}")[:_MAX_NAME].rstrip("-")

    @property
    def workers(self) -> tuple[int, int]:
        return self.job.resources.fewest_workers or 1, self.job.resources.most_workers or 1

    @property
    def cpus(self) -> int:
        return self.job.resources.cpus_per_worker or _CPUS

    @property
    def gpus(self) -> int:
        return self.job.resources.gpus_per_worker or 0

    @property
    def memory(self) -> int:
        return self.memory_gb or _GB_FOR_EACH_CPU * self.cpus

    def job_text(self) -> str:
        """Return the job, set to run on the cluster that it finds itself in, and to wait for it to grow."""
        settings = self.job.as_given()
        sizes = {"workers": list(self.workers), "cpus_per_worker": self.cpus, "gpus_per_worker": self.gpus}
        settings["resources"] = (
            {"wait_seconds": 1800} | settings.get("resources", {}) | sizes | {"address": "auto"}
        )
        return yaml.safe_dump(settings, sort_keys=False, allow_unicode=True)

    def require_s3(self) -> None:
        job = self.job
        paths = [source.path for source in job.data.sources] if job.data else [job.graph]
        for path in filter(None, [self.workspace, *paths, job.release.predictions]):
            if not (isinstance(path, S3Path) or str(path).startswith("s3://")):
                raise InputError(
                    f"{path} is on this machine, where a new cluster cannot see it. Use an s3:// URL."
                )


def kuberay(plan: Plan, standing: bool = False) -> str:
    """Return a RayJob, whose cluster ends with it, or else a `standing` RayCluster and a scheduler."""
    plan.require_s3()
    if standing:
        token = {"secretKeyRef": {"name": f"{plan.name}-token", "key": "auth_token"}}
        command = {"command": ["graphmill", "schedule", "run"]}
        pod = _pod(plan, 1, 0, 4, command, [{"name": "RAY_AUTH_TOKEN", "valueFrom": token}])
        labels = {"app": f"{plan.name}-scheduler"}
        template = {"metadata": {"labels": labels}} | pod
        scheduler = {"replicas": 1, "selector": {"matchLabels": labels}, "template": template}
        cluster = _cluster(plan, {"secretName": f"{plan.name}-token"})
        cluster["workerGroupSpecs"][0] |= {"replicas": 0, "minReplicas": 0}  # nothing runs between ticks
        documents = [
            _document("ray.io/v1", "RayCluster", plan.name, spec=cluster | {"enableInTreeAutoscaling": True}),
            _document("apps/v1", "Deployment", f"{plan.name}-scheduler", spec=scheduler),
        ]
    else:
        cluster = _cluster(plan, {})
        head = cluster["headGroupSpec"]["template"]["spec"]
        head["volumes"] = [{"name": "job", "configMap": {"name": plan.name}}]
        head["containers"][0]["volumeMounts"] = [{"name": "job", "mountPath": "/job"}]
        job = {"entrypoint": "graphmill train /job/job.yaml", "shutdownAfterJobFinishes": True}
        documents = [
            _document("v1", "ConfigMap", plan.name, data={"job.yaml": plan.job_text()}),
            _document("ray.io/v1", "RayJob", plan.name, spec=job | {"rayClusterSpec": cluster}),
        ]
    return yaml.safe_dump_all(documents, sort_keys=False, allow_unicode=True)


def launcher(plan: Plan, region: str, machine: str | None) -> str:
    """Return a file for `ray up` on AWS. Its workers start when a job asks for them."""
    plan.require_s3()
    worker = {"InstanceType": machine or ("g5.2xlarge" if plan.gpus else "m7i.2xlarge")}
    disk = {
        "BlockDeviceMappings": [{"DeviceName": "/dev/sda1", "Ebs": {"VolumeSize": 500, "VolumeType": "gp3"}}]
    }
    types = {
        "head": {"node_config": {"InstanceType": "m7i.2xlarge"} | disk, "resources": {"CPU": 0}},
        "worker": {
            "node_config": worker | disk,
            "resources": {},
            "min_workers": 0,
            "max_workers": plan.workers[1],
        },
    }
    variables = {"GRAPHMILL_WORKSPACE": plan.workspace, "AWS_REGION": region} | RAY_SETTINGS
    options = [f"--env {shlex.quote(f'{name}={value}')}" for name, value in variables.items()]
    settings = {
        "cluster_name": plan.name,
        "auth_mode": "token",
        "provider": {"type": "aws", "region": region},
        "auth": {"ssh_user": "ubuntu"},
        "docker": {"image": plan.image, "container_name": "graphmill", "run_options": options},
        "max_workers": plan.workers[1],
        "head_node_type": "head",
        "available_node_types": types,
        "head_setup_commands": [f"{_decoding(plan.job_text())} > ~/job.yaml", "pip install --user boto3"],
    }
    return yaml.dump(settings, Dumper=_NoAliases, sort_keys=False, allow_unicode=True, width=10**6)


def slurm(plan: Plan) -> str:
    """Return a script for `sbatch`. Local paths must be on a disk that every node mounts."""
    gpus = f"#SBATCH --gpus-per-node={plan.gpus}\n" if plan.gpus else ""
    settings = " ".join(f"{name}={value}" for name, value in RAY_SETTINGS.items())
    return f"""\
#!/bin/bash
#SBATCH --job-name={plan.name}
#SBATCH --nodes={plan.workers[0]}-{plan.workers[1]}
#SBATCH --ntasks-per-node=1
#SBATCH --cpus-per-task={plan.cpus}
#SBATCH --mem={plan.memory}G
{gpus}set -euo pipefail

export GRAPHMILL_WORKSPACE={shlex.quote(str(plan.workspace))} {settings}
export RAY_AUTH_MODE=token RAY_AUTH_TOKEN="$(python -c 'import secrets; print(secrets.token_hex(32))')"
job="$(mktemp --suffix .yaml)"
{_decoding(plan.job_text())} > "$job"

# This script runs on the first node. Slurm ends Ray when it ends, and touches no other job's processes.
head="$(hostname):$((20000 + SLURM_JOB_ID % 10000))"
size=(--num-cpus {plan.cpus} --num-gpus {plan.gpus} --memory {plan.memory * 2**30})
ray start --head --port "${{head##*:}}" --min-worker-port 0 --max-worker-port 0 "${{size[@]}}"
if ((SLURM_JOB_NUM_NODES > 1)); then
  others=$((SLURM_JOB_NUM_NODES - 1))
  srun --nodes "$others" --ntasks "$others" --relative 1 ray start --block --address "$head" "${{size[@]}}" &
fi
graphmill train "$job" "resources.address=$head" "resources.workers=$SLURM_JOB_NUM_NODES"
"""


def _cluster(plan: Plan, auth: dict[str, str]) -> dict[str, Any]:
    fewest, most = plan.workers
    workers = {"groupName": "workers", "replicas": most, "minReplicas": fewest, "maxReplicas": most}
    return {
        "rayVersion": version("ray"),
        "authOptions": {"mode": "token"} | auth,
        "headGroupSpec": {
            "rayStartParams": {"num-cpus": "0"},
            "template": _pod(plan, _HEAD_CPUS, 0, plan.memory),
        },
        "workerGroupSpecs": [
            workers | {"rayStartParams": {}, "template": _pod(plan, plan.cpus, plan.gpus, plan.memory)}
        ],
    }


def _pod(
    plan: Plan,
    cpus: int,
    gpus: int,
    memory: int,
    more: dict[str, Any] | None = None,
    env: list[Any] | None = None,
) -> dict[str, Any]:
    workspace = str(plan.workspace).replace("$", "$$")  # Kubernetes would expand $(NAME)
    variables = {"GRAPHMILL_WORKSPACE": workspace} | RAY_SETTINGS
    container = {
        "name": "graphmill",
        "image": plan.image,
        "resources": {
            "limits": {"cpu": cpus, "memory": f"{memory}Gi"} | ({"nvidia.com/gpu": gpus} if gpus else {})
        },
        "env": [*({"name": name, "value": value} for name, value in variables.items()), *(env or ())],
        "envFrom": [{"secretRef": {"name": "graphmill-s3", "optional": True}}],
    }
    return {"spec": {"containers": [container | (more or {})]}}


def _document(api: str, kind: str, name: str, **content: Any) -> dict[str, Any]:
    return {"apiVersion": api, "kind": kind, "metadata": {"name": name}} | content


def _decoding(text: str) -> str:
    """Return a command that prints the text, none of which a shell then reads."""
    return f"echo {base64.b64encode(text.encode()).decode()} | base64 -d"


class _NoAliases(yaml.SafeDumper):
    def ignore_aliases(self, data: Any) -> bool:
        return True
