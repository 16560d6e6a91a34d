"""CoEn as we read its poster: DualPrompt, where ToP decides what each new entry starts from."""

from dataclasses import replace

import torch
import torch.nn.functional as F
from pydantic import PositiveInt
from torch import Tensor

from coen import equations
from coen.embeddings.bank import EmbeddingBank, number_labels
from coen.embeddings.holdout import TOP_FOLD, group_near_duplicates, held_out
from coen.embeddings.vectors import class_means
from coen.heads.fitting import fit_pool
from coen.heads.moments import PoolMoments
from coen.progress import Progress
from coen.published.method import EncodedTask
from coen.published.state import Parameters
from coen.recipes import dualprompt
from coen_schema.report import Enhancement, Outcome, Transfer


class Settings(dualprompt.Settings):
    h: PositiveInt = 2
    """How many entries enhancement merges."""
    trial_images: PositiveInt = 512
    """How many of a task's images ToP reads under each candidate."""


class CoenPaper(dualprompt.DualPrompt):
    settings: Settings = Settings()

    def first_outcome(self) -> Outcome:
        return Outcome(transfer=Transfer(passed=None, reason="The pool has no prompt to test yet."))

    def next_prompt(self, parameters: Parameters, encoded: EncodedTask) -> tuple[Tensor, Outcome]:
        keys, prompts = parameters["keys"], parameters["prompts"]
        w = equations.relevance(keys, class_means(encoded.queries, encoded.targets))
        matched = int(w.argmax())
        result = self._check(parameters, matched, encoded)
        if result.passed is not False:
            return prompts[matched], Outcome(transfer=result)
        rho, shares = equations.least_relevant(w, self.settings.h)
        enhancement = Enhancement(sources=(rho + 1).tolist(), weights=shares.tolist())
        prompt = equations.enhance(prompts, rho, shares)
        return prompt, Outcome(transfer=result, enhancement=enhancement)

    @torch.no_grad()
    def _check(self, parameters: Parameters, matched: int, encoded: EncodedTask) -> Transfer:
        """ToP on the task's images alone, with the same head fitted under each prompt."""
        task, device = encoded.task, self.backbone.device
        sample = task.learnt[: self.settings.trial_images]  # Its labels take turns.
        _, targets = number_labels(sample)
        groups = group_near_duplicates(sample, encoded.queries[: len(sample)])
        if int((held := held_out(sample, groups, TOP_FOLD)).sum()) < 2:
            reason = "The task has too few images to test."
            return Transfer(passed=None, reason=reason, matched_entry=matched + 1)
        task.progress.expect(2 * len(sample))

        def losses(prompt: Tensor) -> Tensor:
            shared, picked = parameters["shared"].to(device), prompt[None].to(device)
            features = encoded.read_again(
                lambda pixels, _: self.prompted(shared, picked, pixels), "checking ToP", len(sample)
            )
            bank = EmbeddingBank.of(sample, torch.zeros_like(groups), features, features)
            fitted = replace(bank, groups=groups)[~held]
            head = fit_pool(PoolMoments.of(fitted, Progress()), fitted, {}).whole.pool.router
            return F.cross_entropy(head.scores(features[held]), targets[held], reduction="none")

        pool = losses(parameters["prompts"][matched])
        fresh = losses(encoded.uniform(*parameters["prompts"].shape[1:]))
        passed = equations.top(fresh, pool)
        return Transfer(
            passed=passed,
            reason=f"The pool's prompt has {'a' if passed else 'no'} lower risk than a fresh one.",
            matched_entry=matched + 1,
            pool_risk=float(pool.mean()),
            fresh_risk=float(fresh.mean()),
            standard_error=equations.paired_standard_error(fresh, pool),
        )


RECIPE = CoenPaper
