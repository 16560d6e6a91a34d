"""A plain ViT that cannot learn: one bf16 pass, batched, on LitServe."""

from typing import Any

import litserve
import torch
import typer

from benchmarks.peers.plain import decode, plain_vit
from coen.defaults import DEFAULT_BACKBONE


class OnePass(litserve.LitAPI):
    def __init__(self, backbone: str, batch: int, threads: int) -> None:
        super().__init__(max_batch_size=batch, batch_timeout=0.01)
        self._backbone, self._threads = backbone, threads

    def setup(self, device: str) -> None:
        torch.set_num_threads(self._threads)
        self._vit = plain_vit(self._backbone).bfloat16()
        self._head = torch.nn.Linear(self._vit.embed_dim, 20).bfloat16()
        for block in self._vit.blocks:
            block.attn.fused_attn = False  # The faster way, for bf16 on a CPU.
        print("Serving at last", flush=True)

    # Unannotated, because LitServe would take an annotation for the body's schema.
    def decode_request(self, request):  # type: ignore[no-untyped-def]
        return decode(request["files"].file.read(), self._vit)

    @torch.inference_mode()
    def predict(self, images: torch.Tensor) -> list[int]:
        return list(self._head(self._vit(images.bfloat16())).argmax(-1).tolist())

    def encode_response(self, label: int) -> dict[str, Any]:
        return {"label": label}


def main(
    port: int = 8002, backbone: str = DEFAULT_BACKBONE, batch: int = 4, workers: int = 2
) -> None:
    api = OnePass(backbone, batch, max(1, torch.get_num_threads() // workers))
    server = litserve.LitServer(api, accelerator="cpu", workers_per_device=workers, timeout=False)
    server.run("127.0.0.1", port, 1, log_level="warning", generate_client_file=False)


if __name__ == "__main__":
    typer.run(main)
