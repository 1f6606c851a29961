"""Heads that share no layer, for error bars. Shared layers make heads agree where there is no data."""

from torch import Tensor, nn

from bayes_ucbdqn.deep.networks.layers import BatchedLinear
from bayes_ucbdqn.deep.settings import AgentSettings


class Members(nn.Module):
    """A network of two hidden layers for each head. With `hidden_units = 0`, each is linear."""

    def __init__(self, features: int, actions: int, settings: AgentSettings) -> None:
        super().__init__()
        self.members = settings.heads
        self.hidden = nn.Sequential()
        for units in filter(None, [settings.hidden_units] * 2):
            self.hidden += nn.Sequential(BatchedLinear(self.members, features, units), nn.ReLU(inplace=True))
            features = units
        self.output = BatchedLinear(self.members, features, actions)

    def forward(self, features: Tensor) -> Tensor:
        return self.output(self.hidden(features.expand(self.members, -1, -1))).transpose(0, 1)
