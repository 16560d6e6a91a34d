"""PGP (Qiao et al., 2024): DualPrompt, with prompt updates kept off what earlier tasks use."""

import torch
from torch import Tensor

from coen.published.method import EncodedTask
from coen.published.state import Parameters, State
from coen.recipes.dualprompt import DualPrompt

ENERGY = 0.5
PROJECTED = ("shared", "prompts")


class PGP(DualPrompt):
    @torch.no_grad()
    def step(self, parameters: Parameters, optimiser: torch.optim.Optimizer) -> None:
        # The update is projected, not the gradient: Adam's scaling would turn that back.
        before = {name: parameters[name].clone() for name in PROJECTED if "basis" in parameters}
        optimiser.step()
        for name, old in before.items():
            basis = parameters["basis"]
            parameters[name].sub_((parameters[name] - old) @ basis @ basis.T)

    def finish(self, state: State, encoded: EncodedTask) -> Parameters:
        moment = encoded.queries.T @ encoded.queries + state.parameters.get("moment", 0)
        return {"moment": moment, "basis": leading_directions(moment)}


def leading_directions(moment: Tensor) -> Tensor:
    """From XᵀX, the fewest right singular vectors of X that hold `ENERGY`: `[width, rank]`."""
    directions, energies, _ = torch.linalg.svd(moment, full_matrices=False)
    leading: Tensor = directions[:, : int((energies.cumsum(0) < ENERGY * energies.sum()).sum()) + 1]
    return leading


RECIPE = PGP
