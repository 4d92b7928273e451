import copy

import torch

from graphmill.trainer.models import Mlp
from graphmill.trainer.optimizer import Adam
from graphmill.trainer.team import Team


def test_weights_step_as_under_torchs_adam_even_when_one_has_no_gradient():
    torch.manual_seed(0)
    twin = copy.deepcopy(network := Mlp(layers=2, hidden=3).build(2, 2))
    optimizers = {
        network: Adam(network, Team(), 0.1, 0.5),
        twin: torch.optim.Adam(twin.parameters(), 0.1, weight_decay=0.5),
    }
    for unused in (1, 0, 2):
        for model, optimizer in optimizers.items():
            optimizer.zero_grad()
            sum(weight.sin().sum() for weight in [*model.parameters()][unused:]).backward()
            optimizer.step()
    torch.testing.assert_close(network.state_dict(), twin.state_dict())
