"""DualPrompt (Wang et al., 2022): a shared prefix, and one picked by key from an entry a task."""

from collections.abc import Sequence

import torch
from pydantic import PositiveInt
from torch import Tensor

from coen.data.images import Pixels
from coen.embeddings.vectors import l2_normalize
from coen.equations import similarity
from coen.published.method import NO_TOP, EncodedTask, LoopSettings, Method
from coen.published.second_pass import second_pass
from coen.published.state import Parameters, State
from coen_schema.report import Outcome

SHARED_BLOCKS = 2
SHARED_LENGTH = 5
PICKED_BLOCKS = 3


class Settings(LoopSettings):
    prompt_length: PositiveInt = 5


class DualPrompt(Method):
    settings: Settings = Settings()
    trains_on_queries = False

    def begin(self, parameters: Parameters, encoded: EncodedTask) -> Outcome:
        # The key that the published loss, −cos(query, key), would train towards.
        key = l2_normalize(encoded.queries).mean(0, keepdim=True)
        if "keys" in parameters:
            prompt, outcome = self.next_prompt(parameters, encoded)
            parameters["keys"] = torch.cat([parameters["keys"], key])
            parameters["prompts"] = torch.cat([parameters["prompts"], prompt[None]])
        else:
            length, outcome = self.settings.prompt_length, self.first_outcome()
            parameters["shared"] = encoded.uniform(SHARED_BLOCKS, 2, SHARED_LENGTH, self.width)
            parameters["keys"] = key
            parameters["prompts"] = encoded.uniform(1, PICKED_BLOCKS, 2, length, self.width)
        return outcome.model_copy(update={"trained_entry": len(parameters["keys"])})

    def first_outcome(self) -> Outcome:
        return Outcome(transfer=NO_TOP)

    def next_prompt(self, parameters: Parameters, encoded: EncodedTask) -> tuple[Tensor, Outcome]:
        """Returns the prompt that a later task starts from."""
        return parameters["prompts"][-1], Outcome(transfer=NO_TOP)

    def features(
        self, parameters: Parameters, pixels: Sequence[Pixels], queries: Tensor, training: bool
    ) -> tuple[Tensor, Tensor]:
        if training:  # The task's own entry is the last.
            pull, picked = queries.new_zeros(len(queries)), parameters["prompts"][-1:]
        else:
            pull, entries = similarity(queries, parameters["keys"]).max(1)
            picked = parameters["prompts"][entries]
        return self.prompted(parameters["shared"], picked, pixels), pull

    def prompted(self, shared: Tensor, picked: Tensor, pixels: Sequence[Pixels]) -> Tensor:
        """Returns [CLS] under `picked`, which has one prompt for all images or one for each."""
        blocks = (*shared[None].unbind(1), *picked.unbind(1))
        prefixes = [prefix.expand(len(pixels), -1, -1, -1) for prefix in blocks]
        return second_pass(self.backbone.vit, pixels, prefixes=prefixes)[:, 0]

    def pool(self, state: State) -> list[list[str]]:
        return state.summary.task_labels


RECIPE = DualPrompt
