"""The table of the Triton backend. What it lacks goes to the portable one."""

from extra.graph.backends import Backend, Kernel, Precision, Reads, in_any_precision
from extra.kernels import activation, images, loss, newton_schulz, norm, pooling, softmax, take
from extra.kernels.portable.backend import PORTABLE
from extra.kernels.triton import attention, convolution, convolution_passes, finishing, layer_norm, matmul, pointwise
from extra.kernels.triton import images as image_kernels
from extra.kernels.triton import loss as loss_kernels
from extra.kernels.triton import norm as norm_kernels
from extra.kernels.triton import pooling as pooling_kernels
from extra.kernels.triton import take as take_kernels
from extra.kernels.triton.activation import into_layer

_BINDS = {
    "convolution": convolution_passes.bind,
    "convolution_grad": convolution_passes.bind_gradient,
    "transposed": convolution_passes.bind_transposed,
    "matmul": matmul.bind,
    "attention": attention.bind,
    "attention_grad": attention.bind_gradient,
    "layer_norm": layer_norm.bind,
    "layer_norm_grad": layer_norm.bind_gradient,
    "softmax": loss_kernels.bind_softmax,
    "take": take_kernels.bind,
    "polynomial": matmul.bind_polynomial,
    "moments": norm_kernels.bind_moments,
    "joined_moments": norm_kernels.bind_joined_moments,
    "normalize": norm_kernels.bind,
    "normalize_grad": norm_kernels.bind_gradient,
    "max_pool": pooling_kernels.bind,
    "cross_entropy": loss_kernels.bind,
    "images": image_kernels.bind,
    "padded_images": image_kernels.bind_padded,
}

TRITON = Backend(
    name="triton",
    operations={
        "convolve": convolution.convolve,
        "convolve_transposed": convolution.convolve_transposed,
        "product": matmul.product,
        "linear": matmul.product,
        "attention": attention.attend,
        "max_pool": in_any_precision(pooling.max_pool),
        "activate": in_any_precision(activation.activate),
        "cross_entropy": in_any_precision(loss.cross_entropy),
        "batch_norm": in_any_precision(norm.batch_norm),
        "group_norm": in_any_precision(norm.group_norm),
        "layer_norm": in_any_precision(layer_norm.normalize),
        "softmax": in_any_precision(softmax.softmax),
        "take": in_any_precision(take.take),
        "norm": in_any_precision(newton_schulz.norm),
        "orthogonalize": in_any_precision(matmul.NEWTON_SCHULZ.take),
        "pick_images": in_any_precision(images.pick),
        "flip_images": in_any_precision(images.flip),
        "shift_images": in_any_precision(images.shift),
        "normalize_images": in_any_precision(images.normalize),
    },
    fallback=PORTABLE,
    precisions={**PORTABLE.precisions, "bfloat16": Precision(pays=lambda device: True)},
    kernels={name: Kernel(bind, Reads.FORMULAS) for name, bind in _BINDS.items()},
    fusions={
        "activation": into_layer,
        "convolution": convolution.from_padded_images,
        "convolution_grad": convolution.from_padded_images,
        "matmul": matmul.from_rounded_norm,
        "moments": norm_kernels.from_convolution,
    },
    arithmetic=pointwise.ARITHMETIC,
    finish=finishing.finish,
)
