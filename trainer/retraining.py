"""An earlier model on a newer graph: its score on the new validation rows, and its weights as a start."""

import copy
from dataclasses import replace

import torch

from graphmill.common.buffers import release_buffers
from graphmill.common.errors import InputError
from graphmill.storage.columns import Columns
from graphmill.storage.graph import Graph
from graphmill.trainer.blueprint import Blueprint
from graphmill.trainer.bundle import Model
from graphmill.trainer.evaluation import Evaluation
from graphmill.trainer.features import Encoder
from graphmill.trainer.features.encoders import by_type
from graphmill.trainer.models import Network
from graphmill.trainer.problem import Problem
from graphmill.trainer.sites.placement import site_for
from graphmill.trainer.team import Team


def obstacle(model: Model, problem: Problem) -> str | None:
    """Say why a model does not address this problem, if it does not."""
    plan, task = model.description, problem.recipe.task
    if type(plan.task) is not type(task) or getattr(plan.task, "label", 0) != getattr(task, "label", 0):
        return "it has another task or label"
    try:
        if plan.adapt(problem.graph).order != problem.graph.order:
            return "it predicts another node type or relation"
        for table, encoder in _encoders(plan, problem.graph):
            if table.count:
                encoder.check(table)
    except InputError as error:
        return str(error).rstrip(".")
    return None


def rescore(model: Model, problem: Problem, team: Team) -> dict[str, float] | str:
    """Return the model's exact scores on the problem's validation rows, or why it has none."""
    if reason := obstacle(model, problem) or (not len(problem.splits.val) and "there are no validation rows"):
        return reason
    plan, graph = model.description, problem.graph
    theirs = replace(
        problem, recipe=problem.recipe.model_copy(update={"model": plan.architecture}), blueprint=plan
    )
    team = replace(team, listener=lambda event: None, placement=team.placement if plan.can_shard else None)
    try:
        with team.on_own_threads(), site_for(team, graph, plan.encoder, can_shard=plan.can_shard) as site:
            targets = plan.objective.targets(problem.recipe.task.table(graph)).to(site.device)
            evaluation = Evaluation(theirs, problem.splits.val, team, site)
            return plan.objective.metrics(evaluation.outcomes(_on(graph, model).to(site.device), targets))
    except InputError as error:  # about the graph's columns or ids, and so alike on every worker
        return str(error).rstrip(".")
    finally:
        release_buffers()


def started_from(model: Model, problem: Problem) -> tuple[Problem, str]:
    """Return the problem with the model's weights as its start, if they fit, and a note on it.

    New nodes and new classes start at zeros. The encoding of features stays as it was,
    since the weights depend on it: a category that is new counts as unseen.
    """
    old, new = model.description, problem.blueprint
    if reason := obstacle(model, problem):
        return problem, reason
    if _layout(old, problem.graph) != _layout(new, problem.graph):
        return problem, "it reads other features"
    new = new.model_copy(deep=True)
    for (_, kept_encoder), (_, encoder) in zip(
        *(_encoders(plan, problem.graph) for plan in (old, new)), strict=True
    ):
        encoder.parts, encoder.is_sparse = kept_encoder.parts, kept_encoder.is_sparse
    theirs, (mine, wider) = _on(problem.graph, model).state_dict(), (_fresh(new, more) for more in (0, 1))
    before, now = (getattr(plan.objective, "values", []) for plan in (old, new))
    shared = [value for value in now if value in before]
    if theirs.keys() != mine.keys():
        return problem, "it has another architecture"
    for name, weight in mine.items():
        kept, axes = (
            theirs[name],
            [axis for axis, size in enumerate(wider[name].shape) if size != weight.shape[axis]],
        )
        places: list[slice | list[int]] = [slice(None)] * weight.dim()
        if before != now and len(axes) == 1 and kept.shape[axes[0] :][:1] == (len(before),):
            kept = kept.index_select(axes[0], torch.tensor([before.index(value) for value in shared]).long())
            weight.zero_()  # so that a new class does not disturb attention
            places[axes[0]] = [now.index(value) for value in shared]
        elif before != now and axes:
            continue  # its classes cannot be told apart, so it is learned again
        if weight[tuple(places)].shape != kept.shape:
            return problem, "it has another architecture"
        weight[tuple(places)] = kept
    return replace(problem, blueprint=new, start={name: weight.numpy() for name, weight in mine.items()}), ""


def _fresh(plan: Blueprint, more_classes: int) -> dict[str, torch.Tensor]:
    """Return new weights. Those that change shape with one more class show where the classes lie."""
    if values := getattr(plan.objective, "values", None):
        objective = plan.objective.model_copy(update={"values": values + [None] * more_classes})
        plan = plan.model_copy(update={"objective": objective})
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(0)
        return plan.build().state_dict()


def _encoders(plan: Blueprint, graph: Graph) -> list[tuple[Columns, Encoder]]:
    edges = plan.edge_encoder.of(graph.relations) if plan.edge_encoder else ()
    graphs = [(graph.graphs, plan.graph_encoder)] if plan.graph_encoder else []
    return [*by_type(plan.encoder, graph), *edges, *graphs]


def _layout(plan: Blueprint, graph: Graph) -> list[tuple[Columns, set[tuple[str, str]]]]:
    return [(table, {(part.name, part.kind) for part in own.parts}) for table, own in _encoders(plan, graph)]


def _on(graph: Graph, model: Model) -> Network:
    network = copy.deepcopy(model.network)
    if network.table is not None:
        network.table.renumber(graph)
    return network
