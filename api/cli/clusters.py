"""The commands that send a job to a cluster, and that describe a cluster for it."""

from typing import Annotated, Literal

from typer import Option, Typer

import graphmill as gm
from graphmill.cli.options import DASHBOARD, AsJson, JobFile, Overrides, WorkspacePath, open_workspace
from graphmill.cli.output import show, show_log_and_result

app = Typer()


@app.command()
def submit(
    job: JobFile,
    address: Annotated[str, Option(help=DASHBOARD)],
    overrides: Overrides = None,
    wait: Annotated[bool, Option("--wait", help="Follow the log, and print the result.")] = False,
    key: Annotated[str | None, Option(help="Submitting again under the same key starts nothing.")] = None,
    workspace: WorkspacePath = None,
    as_json: AsJson = False,
) -> None:
    """Send a job to a cluster."""
    submission = gm.Client(address, workspace).submit(gm.Job.load(job, overrides or ()), key=key)
    if wait:
        show_log_and_result(submission, as_json)
    else:
        show({"run": submission.id, "status": submission.status()}, as_json)


@app.command()
def deploy(
    target: Literal["kuberay", "launcher", "slurm"],
    job: JobFile,
    overrides: Overrides = None,
    image: Annotated[str, Option(help="Built from deploy/Dockerfile.")] = "graphmill:latest",
    memory_gb: Annotated[int | None, Option(min=1, help="For each worker. Default: 4 for each CPU.")] = None,
    standing: Annotated[bool, Option("--standing", help="kuberay: a RayCluster and a scheduler.")] = False,
    region: Annotated[str, Option(help="launcher: the AWS region.")] = "us-east-1",
    machine: Annotated[str | None, Option(help="launcher: the workers' instance type.")] = None,
    workspace: WorkspacePath = None,
    as_json: AsJson = False,
) -> None:
    """Print the file that starts a cluster for a job."""
    from graphmill.deploy import manifests

    plan = manifests.Plan(gm.Job.load(job, overrides or ()), open_workspace(workspace).path, image, memory_gb)
    if target == "kuberay":
        text = manifests.kuberay(plan, standing)
    elif target == "launcher":
        text = manifests.launcher(plan, region, machine)
    else:
        text = manifests.slurm(plan)
    if as_json:
        show({"target": target, "text": text}, as_json)
    else:
        print(text, end="")
