"""An earlier model on a newer graph: its score on the new validation rows, and its weights as a start."""

from dataclasses import replace

import numpy as np
import torch

from graphmill.common.buffers import release_buffers
from graphmill.common.errors import InputError
from graphmill.storage.columns import Columns
from graphmill.storage.graph import Graph, open_graph
from graphmill.trainer.blueprint import Blueprint
from graphmill.trainer.bundle import Model
from graphmill.trainer.evaluation import Evaluation
from graphmill.trainer.problem import Problem
from graphmill.trainer.sites.placement import site_for
from graphmill.trainer.tasks import Objective
from graphmill.trainer.tasks.splits import is_by_hash, row_keys
from graphmill.trainer.team import Team

_Weights = dict[str, torch.Tensor]


def _obstacle(model: Model, problem: Problem) -> str | None:
    """Say why a model does not address this problem, if it does not."""
    plan, new = model.description, problem.blueprint
    if type(plan.task) is not type(new.task) or _label(plan.objective) != _label(new.objective):
        return "it has another task or label"
    try:
        if plan.graph_schema.adapt(problem.graph).order != problem.graph.order:
            return "it predicts another node type or relation"
        for table, encoder in plan.encoders.of_tables(problem.graph):
            if table.count:
                encoder.check(table)
    except InputError as error:
        return str(error).rstrip(".")
    return None


def _label(objective: Objective) -> tuple[object, ...]:
    """Return the label's name and its form. Classes may come and go, and integers may turn to floats."""
    value = getattr(objective, "values", [0])[0]
    form = type(objective), getattr(objective, "as_flags", 0), isinstance(value, str), isinstance(value, bool)
    return getattr(objective, "label", None), *form


def moved_rows(model: Model, its_graph: str, problem: Problem) -> np.ndarray | None:
    """Return the problem's held-out rows that the model was trained on, as when a split is drawn again.

    Return None if `its_graph`, the version that it was trained on, has gone.
    """
    was, now, graph = model.description.task, problem.recipe.task, problem.graph
    held_out = np.concatenate([problem.splits.val, problem.splits.test])
    if not len(held_out) or _obstacle(model, problem):
        return held_out[:0]
    split = getattr(now, "split", None)
    try:
        old = model.description.graph_schema.adapt(open_graph(its_graph))
        are_hashed = is_by_hash(was.table(old), split) and is_by_hash(now.table(graph), split)
        if getattr(was, "split", None) == split and (are_hashed or str(old) == str(graph)):
            return held_out[:0]
        trained = row_keys(old, was.table(old))[was.splits(old).train]
    except InputError:
        return None
    keys = row_keys(graph, now.table(graph))
    # Parallel edges share a key, and may lie in several splits.
    return held_out[np.isin(keys[held_out], trained[~np.isin(trained, keys[problem.splits.train])])]


def rescore(model: Model, problem: Problem, team: Team) -> dict[str, float] | str:
    """Return the model's exact scores on the problem's validation rows, or why it has none."""
    if reason := _obstacle(model, problem):
        return reason
    if not len(problem.splits.val):
        return "there are no validation rows"
    plan, graph = model.description, problem.graph
    team = replace(team, listener=lambda event: None, placement=team.placement if plan.can_shard else None)
    try:
        with team.on_own_threads(), site_for(team, graph, plan) as site:
            targets = plan.objective.targets(problem.recipe.task.table(graph)).to(site.device)
            evaluation = Evaluation(replace(problem, blueprint=plan), problem.splits.val, team, site)
            return plan.objective.metrics(evaluation.outcomes(model.network_for(graph, site.device), targets))
    except InputError as error:  # about the graph's columns or ids, and so alike on every worker
        return str(error).rstrip(".")
    finally:
        release_buffers()


def started_from(model: Model, its_graph: str, problem: Problem) -> tuple[Problem, str]:
    """Return the problem with the model's weights as its start, if they fit, and a note on it.

    New nodes and new classes start at zeros. The encoding of features stays as it was,
    since the weights depend on it: a category that is new counts as unseen.
    """
    old, graph = model.description, problem.graph
    if reason := _obstacle(model, problem):
        return problem, reason
    if _columns_read(old, graph) != _columns_read(problem.blueprint, graph):
        return problem, "it reads other features"
    new = problem.blueprint.model_copy(update={"projects_types": old.projects_types}, deep=True)
    for (_, kept), (_, encoder) in zip(
        old.encoders.of_tables(graph), new.encoders.of_tables(graph), strict=True
    ):
        encoder.parts, encoder.is_sparse = kept.parts, kept.is_sparse
    if (start := _carried_over(model.network_for(graph).state_dict(), old, new)) is None:
        return problem, "it has another architecture"
    if (moved := moved_rows(model, its_graph, problem)) is None:
        return problem, f"{its_graph} has gone, so it may have been trained on rows that are now held out"
    if len(moved):
        return problem, f"it was trained on {len(moved):,} of the rows that are now held out"
    return replace(problem, blueprint=new, start={name: weight.numpy() for name, weight in start.items()}), ""


def _carried_over(weights: _Weights, old: Blueprint, new: Blueprint) -> _Weights | None:
    """Return the old network's weights in the new one's shapes, if those differ only in their classes."""
    start, wider = _fresh(new, more_classes=0), _fresh(new, more_classes=1)
    if weights.keys() != start.keys():
        return None
    before, now = (getattr(plan.objective, "values", []) for plan in (old, new))
    shared = [value for value in now if value in before]
    for name, weight in start.items():
        kept = weights[name]
        class_axes = [axis for axis, size in enumerate(wider[name].shape) if size != weight.shape[axis]]
        places: list[slice | list[int]] = [slice(None)] * weight.dim()
        if before != now and class_axes:
            axis = class_axes[0]
            if len(class_axes) > 1 or kept.shape[axis : axis + 1] != (len(before),):
                continue  # its classes cannot be told apart, so it is learned again
            kept = kept.index_select(axis, torch.tensor([before.index(value) for value in shared]).long())
            weight.zero_()  # so that a new class does not disturb attention
            places[axis] = [now.index(value) for value in shared]
        if weight[tuple(places)].shape != kept.shape:
            return None
        weight[tuple(places)] = kept
    return start


def _fresh(plan: Blueprint, more_classes: int) -> _Weights:
    """Return new weights. Those that change shape with one more class show where the classes lie."""
    if values := getattr(plan.objective, "values", None):
        objective = plan.objective.model_copy(update={"values": values + [None] * more_classes})
        plan = plan.model_copy(update={"objective": objective})
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(0)
        return plan.build().state_dict()


def _columns_read(plan: Blueprint, graph: Graph) -> list[tuple[Columns, set[tuple[str, str]]]]:
    encoders = plan.encoders.of_tables(graph)
    return [(table, {(part.name, part.kind) for part in own.parts}) for table, own in encoders]
