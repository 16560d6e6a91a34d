"""The base of every type here."""

from pydantic import BaseModel, ConfigDict


class Schema(BaseModel):
    # Defaults are always written out, so OpenAPI can promise those fields too.
    model_config = ConfigDict(json_schema_serialization_defaults_required=True)
