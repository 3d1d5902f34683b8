"""The types that a GPU's matrix units take, as far as tinygrad's code generator uses them."""

from typing import Any

from tinygrad import Device, dtypes

from extra.runtime import parts


@parts.or_else(lambda dtype, device: False)
def take(dtype: Any, device: str) -> bool:
    """Whether they multiply this type, and sum in float32."""
    renderer = Device[device].renderer
    kinds = {(core.dtype_in, core.dtype_out) for core in renderer.tensor_cores}
    return (dtype, dtypes.float32) in kinds and dtype in renderer.supported_dtypes()


def why_no_bfloat16(device: str) -> str | None:
    return None if take(dtypes.bfloat16, device) else f"{device} has no tensor cores for it"
