"""What the deployments are started with."""

from pathlib import Path

from pydantic import BaseModel, ConfigDict

from coen.defaults import DEFAULT_BACKBONE, Precision


class Config(BaseModel):
    """Also the `args` of a Serve config."""

    model_config = ConfigDict(frozen=True, extra="forbid")

    store: str
    backbone: str = DEFAULT_BACKBONE
    weights: Path | None = None
    image_size: int | None = None
    """By default, the backbone's own."""
    device: str = "auto"
    """On a cluster, `auto` is a GPU for exactly those replicas that Ray gives one."""
    precision: Precision = "auto"
    classifier_threads: int | None = None
    """By default, the CPUs that Ray gives the replica."""
    learner_threads: int | None = None
    log_json: bool = False
    sole_server: bool = False
    """No other server can be using the store, so a lease that is found there is a dead one's."""
