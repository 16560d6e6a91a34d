"""The fast paths against plain ones."""

import numpy as np
import pytest
import timm
import torch
import torch.nn.functional as F

from coen import Backbone
from coen.backbone.frozen import for_training
from coen.backbone.prompts import prompted_features
from coen.backbone.weights import fetch_weights
from tests.samples import TINY, digits, patches


@pytest.fixture(scope="module")
def exact():
    return Backbone(TINY, device="cpu", precision="float32")


@pytest.fixture(scope="module")
def vit():
    weights = {"file": str(fetch_weights(TINY))}
    vit = timm.create_model(TINY, pretrained=True, pretrained_cfg_overlay=weights, num_classes=0)
    return vit.eval().requires_grad_(False)


@pytest.fixture(scope="module")
def pixels(exact):
    return [exact.decode(x.data) for x in digits("12", 1) + patches(["pagoda", "petals"], 1)]


def normalised(pixels):
    return torch.from_numpy(np.stack(pixels)).permute(0, 3, 1, 2) / 127.5 - 1


def random_prompt(seed):
    """Unlike a fresh prompt, it has offsets."""
    return torch.rand(6, 22, 192, generator=torch.Generator().manual_seed(seed)) - 0.5


def masked_attention_feature(vit, images, prompt):
    """One sequence of [CLS], the patches and the side token, under an attention mask."""
    x = vit.blocks[:6](vit._pos_embed(vit.patch_embed(images)))
    x = torch.cat([x, x[:, :1]], 1)
    is_side = F.one_hot(torch.tensor(197), 198)[:, None]
    may_see = torch.ones(198, 10 + 198, dtype=torch.bool)  # Columns: prefixes, then the tokens.
    may_see[:-1, :10] = may_see[:-1, -1] = False  # The ViT's tokens see no prompt or side token.
    may_see[-1, 10] = False  # The side token stands in for [CLS], and does not see it.

    def by_head(tokens):
        return tokens.expand(len(x), -1, -1).unflatten(-1, (3, 64)).transpose(1, 2)

    for block, rows in zip(vit.blocks[6:], prompt, strict=True):
        x = x + is_side * 0.3 * rows[20]
        q, k, v = block.attn.qkv(block.norm1(x)).chunk(3, -1)
        attended = F.scaled_dot_product_attention(
            by_head(q + is_side * rows[21]),
            torch.cat([by_head(rows[:10]), by_head(k)], 2),
            torch.cat([by_head(rows[10:20]), by_head(v)], 2),
            attn_mask=may_see,
        )
        x = x + block.attn.proj(attended.transpose(1, 2).flatten(2))
        x = x + block.mlp(block.norm2(x))
    return vit.norm(x)[:, -1]


def test_the_query_is_timms_own_feature(exact, vit, pixels):
    expected = vit(normalised(pixels))
    torch.testing.assert_close(exact.encode(pixels).query, expected, atol=1e-3, rtol=0)


def test_the_one_token_path_equals_masked_attention_and_so_do_its_gradients(exact, vit, pixels):
    prompt = random_prompt(0).requires_grad_()
    tokens = exact.encode(pixels)
    fast = exact.prompt_encoder.features(tokens, prompt)
    plain = masked_attention_feature(vit, normalised(pixels), prompt)
    torch.testing.assert_close(fast, plain, atol=1e-3, rtol=0)
    assert (fast - tokens.query).abs().max() > 1  # The prompt does something.
    gradients = [torch.autograd.grad(y.sin().mean(), prompt)[0] for y in (fast, plain)]
    torch.testing.assert_close(*gradients, atol=1e-4, rtol=1e-2)


def test_the_encoder_for_training_gives_the_same_features_and_gradients(exact, pixels):
    prompt, tokens = random_prompt(0).requires_grad_(), exact.encode(pixels)
    encoders = (for_training(exact.prompt_encoder, 32), exact.prompt_encoder)
    features = [encoder.features(tokens, prompt) for encoder in encoders]
    torch.testing.assert_close(*features, atol=1e-3, rtol=0)
    gradients = [torch.autograd.grad(y.sin().mean(), prompt)[0] for y in features]
    torch.testing.assert_close(*gradients, atol=1e-4, rtol=1e-2)


def test_the_images_that_go_on_get_the_tokens_of_a_whole_pass(exact, pixels):
    whole, seen = exact.encode(pixels), []

    def all_but_the_first(_, summaries):
        seen.append(summaries[0])
        return torch.arange(1, len(summaries))

    last = exact.encode_remaining(pixels, all_but_the_first)
    torch.testing.assert_close(torch.stack(seen), whole.summaries[[0, 1, 2], [0, 1, 2]])
    for tokens in (last, whole.remaining(all_but_the_first)):
        torch.testing.assert_close(tokens.query, whole.query[3:], atol=1e-4, rtol=0)
        torch.testing.assert_close(tokens.summaries, whole.summaries[3:])
    assert exact.encode_remaining(pixels[:2], all_but_the_first) is None


@pytest.mark.skipif(
    torch.backends.cpu.get_cpu_capability() != "AVX2", reason="Only AVX2's rounding is known."
)
@pytest.mark.parametrize("slots", [1, 2])
def test_an_image_alone_gets_the_very_features_that_it_gets_in_a_batch(exact, pixels, slots):
    prompts = torch.stack([random_prompt(n) for n in range(slots)])[None]
    tokens = exact.encode(pixels)
    whole = exact.prompt_encoder(tokens, prompts)
    for count in (1, 2, 3):
        assert torch.equal(
            exact.prompt_encoder(tokens[torch.arange(count)], prompts), whole[:count]
        )


def test_each_slot_of_each_image_reads_its_own_prompt(exact, pixels):
    tokens, prompts = exact.encode(pixels), torch.stack([random_prompt(n) for n in range(3)])
    chosen = torch.tensor([[0, 1], [2, 0], [1, 1], [2, 1]])
    alone = torch.stack([exact.prompt_encoder.features(tokens, prompt) for prompt in prompts])
    expected = alone[chosen, torch.arange(4)[:, None]]
    torch.testing.assert_close(
        exact.prompt_encoder(tokens, prompts[chosen]), expected, atol=1e-3, rtol=0
    )


def test_images_with_different_prompts_or_none_share_a_batch(exact, pixels):
    tokens, a, b = exact.encode(pixels), random_prompt(0), random_prompt(1)
    short = a[:, 10:]
    slots = [[a, None], [short], [None], [b, a]]
    for row, features in enumerate(prompted_features(exact.prompt_encoder, tokens, slots)):
        alone = [
            tokens.query if p is None else exact.prompt_encoder.features(tokens, p)
            for p in slots[row]
        ]
        torch.testing.assert_close(features, torch.stack(alone)[:, row], atol=1e-3, rtol=0)


def test_this_machines_engine_stays_close_to_fp32(exact, backbone, pixels):
    features = [
        b.prompt_encoder.features(b.encode(pixels), random_prompt(0)) for b in (exact, backbone)
    ]
    assert F.cosine_similarity(features[0], features[1].cpu()).min() > 0.99
