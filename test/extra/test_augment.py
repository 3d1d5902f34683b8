import numpy as np
import pytest
from tinygrad import Tensor, TinyJit

from extra import augment

N = 400
X = np.random.default_rng(0).integers(1, 256, (N, 3, 6, 9), np.uint8)
Y = np.arange(N) % 5


def drawn(function, steps=(0,), rows=slice(None), seed=0):
    """`function(x, y, draws, step)` under the JIT, for each step."""

    @TinyJit
    def jitted(x, y, numbers, step):
        found = function(x, y, augment.Draws(numbers, step, seed), step)
        return [part.contiguous().realize() for part in (found if isinstance(found, tuple) else [found])]

    columns = X[rows], Y[rows], np.arange(N)[rows]
    results = [[part.numpy() for part in jitted(*map(Tensor, columns), Tensor([step]))] for step in steps]
    return [parts if len(parts) > 1 else parts[0] for parts in results]


def mirrored(x):
    same, flipped = ((x == view).all((1, 2, 3)) for view in (X, X[..., ::-1]))
    assert (same ^ flipped).all()
    return flipped


@pytest.mark.parametrize(
    "function",
    [
        lambda x, y, draws, _: augment.random_flip(x, draws),
        lambda x, y, draws, _: augment.random_shift(x, draws, 2),
        lambda x, y, draws, _: augment.cutout(x, draws, 3),
        lambda x, y, draws, _: augment.color_jitter(x, draws),
        lambda x, y, draws, _: augment.mixup(x, y, draws, 5)[0],
        lambda x, y, draws, _: augment.cutmix(x, y, draws, 5)[0],
    ],
    ids=["flip", "shift", "cutout", "jitter", "mixup", "cutmix"],
)
def test_draws_are_new_each_step_and_the_same_on_a_resume(function):
    results = drawn(function, range(5))
    assert len({result.tobytes() for result in [*results, *drawn(function, seed=1)]}) == 6
    np.testing.assert_array_equal(drawn(function, [4])[0], results[4])


def test_a_draw_goes_with_the_row_and_not_its_place():
    def shift(x, y, draws, _):
        return augment.random_shift(x, draws, 2)

    np.testing.assert_array_equal(drawn(shift, rows=slice(300, None))[0], drawn(shift)[0][300:])


def test_normalize():
    mean, std = np.array([0.1, 0.2, 0.3]), np.array([0.5, 0.25, 2])
    for x in (X, X / np.float32(255)):
        found = augment.normalize(Tensor(x), mean, std).numpy()
        np.testing.assert_allclose(found, (X / 255 - mean[:, None, None]) / std[:, None, None], atol=1e-6)


def test_flips():
    a, b = map(mirrored, drawn(lambda x, y, draws, _: augment.random_flip(x, draws), range(2)))
    assert all(0.4 < share < 0.6 for share in (a.mean(), b.mean(), (a == b).mean()))
    epochs = list(map(mirrored, drawn(lambda x, y, draws, step: augment.alternating_flip(x, draws, step), range(4))))
    assert 0.4 < epochs[0].mean() < 0.6 and all((epochs[i] != epochs[i + 1]).all() for i in range(3))


@pytest.mark.parametrize(("size", "places"), [((6, 9), (5, 5)), ((8, 8), (3, 6))])
def test_a_shift_is_a_crop_of_the_reflection_at_any_place(size, places):
    [found] = drawn(lambda x, y, draws, _: augment.random_shift(x, draws, 2, size))
    padded = np.pad(X, ((0, 0), (0, 0), (2, 2), (2, 2)), "reflect")
    crops = np.lib.stride_tricks.sliding_window_view(padded, size, (2, 3))
    matches = (crops == found[:, :, None, None]).all((1, 4, 5))
    assert matches.shape[1:] == places and (matches.sum((1, 2)) == 1).all() and matches.sum(0).min() > 4


def test_cutout():
    [found] = drawn(lambda x, y, draws, _: augment.cutout(x, draws, 3))
    cut = found == 0
    assert (cut | (found == X)).all() and cut.any(0).all()
    assert (cut.sum((2, 3)) == 9).all() and (cut.any(2).sum(2) == 3).all() and (cut.any(3).sum(2) == 3).all()


@pytest.mark.parametrize(("amounts", "about"), [((0.3, 0, 0), None), ((0, 0.3, 0), (1, 2, 3)), ((0, 0, 0.3), 1)])
def test_color_jitter_scales_about_black_the_mean_and_grey(amounts, about):
    [found] = drawn(lambda x, y, draws, _: augment.color_jitter(x.float(), draws, *amounts))
    centre = X.mean(about, keepdims=True) if about else 0.0
    factors = ((found - centre) * (X - centre)).sum((1, 2, 3)) / ((X - centre) ** 2).sum((1, 2, 3))
    np.testing.assert_allclose(found, centre + factors[:, None, None, None] * (X - centre), atol=1e-3)
    assert 0.7 <= factors.min() < 0.72 and 1.28 < factors.max() <= 1.3


@pytest.mark.parametrize("mix", [augment.mixup, augment.cutmix])
def test_targets_are_mixed_as_the_images_are(mix):
    [(x, targets)] = drawn(lambda x, y, draws, _: mix(x.full_like(1) * y.reshape(-1, 1, 1, 1).float(), y, draws, 5))
    own = targets[np.arange(N), Y]
    np.testing.assert_allclose(targets[np.arange(N), np.roll(Y, 1)], 1 - own, atol=1e-6)
    np.testing.assert_allclose(x.mean((1, 2, 3)), targets @ np.arange(5), atol=1e-5)
    assert 0.42 < own.mean() < 0.58 and own.std() > 0.2


def test_a_python_step_is_refused_since_the_jit_would_freeze_it():
    with pytest.raises(ValueError, match="TinyJit would freeze"):
        augment.Draws(Tensor([0]), 3)
