import numpy as np
import pytest
import torch
from tinygrad import Context, Tensor
from tinygrad.nn.state import get_state_dict

from extra.nets import GPT
from extra.nets.weights import set_values, values_of
from extra.nn import accelerate
from extra.trainer.text.generating import Reader
from extra.trainer.text.passes import Passes
from test.support.texts import torch_gpt

pytestmark = pytest.mark.usefixtures("plain_kernels")
TOKENS = np.random.default_rng(0).integers(0, 11, (3, 21)).astype(np.int32)


@pytest.fixture
def net():
    """With no weight at zero, so that every path counts."""
    net, rng = GPT(11, 64, 2, dropout=0.5), np.random.default_rng(1)
    set_values(net, {name: rng.normal(0, t.shape[1] ** -0.5, t.shape) for name, t in get_state_dict(net).items()})
    return net


def in_float64(net):
    return {name: torch.tensor(a, dtype=torch.float64, requires_grad=True) for name, a in values_of(net).items()}


@pytest.mark.parametrize("fast", [True, pytest.param(False, marks=pytest.mark.slow)])
def test_logits_and_gradients_are_pytorchs(net, fast, monkeypatch):
    monkeypatch.setenv("TINYFEED_ACCELERATE", str(int(fast)))
    theirs = torch_gpt(weights := in_float64(net), TOKENS[:, :-1])
    torch.nn.functional.cross_entropy(theirs.flatten(0, 1), torch.tensor(TOKENS[:, 1:]).long().flatten()).backward()
    with accelerate():
        logits = net(Tensor(TOKENS[:, :-1].copy()))
        grads = logits.sparse_categorical_crossentropy(Tensor(TOKENS[:, 1:].copy())).gradient(
            *get_state_dict(net).values()
        )
        Tensor.realize(logits, *grads)
    np.testing.assert_allclose(logits.numpy(), theirs.detach(), atol=2e-5)
    for grad, (name, weight) in zip(grads, weights.items(), strict=True):
        assert np.linalg.norm(grad.numpy() - weight.grad.numpy()) < 1e-5 * weight.grad.norm(), name


@pytest.mark.parametrize("training", [0, 1])
def test_no_position_sees_a_later_token(net, training):
    """Row n differs from the last row in its token n alone. Under dropout, each call draws the same masks."""
    rows = (TOKENS[0] + np.eye(22, 21, dtype=np.int32)) % 11

    def logits(tokens):
        Tensor.manual_seed(0)
        with accelerate("bfloat16" if training else "float32"), Context(TRAINING=training):
            return net(Tensor(tokens)).numpy()

    moved = (logits(rows) != logits(rows[[-1] * 22])).any(2)
    np.testing.assert_array_equal(moved, np.triu(np.ones((22, 21), bool)))


def test_the_cache_gives_the_logits_of_the_whole_window_also_once_that_moves(net, monkeypatch):
    passes, tokens, weights, whole_passes = Passes(net, 12, 11), TOKENS[0].tolist(), in_float64(net), []
    monkeypatch.setattr(passes, "logits", lambda x, usual=passes.logits: whole_passes.append(x) or usual(x))
    reader = Reader(net, passes)
    for end in range(3, 21):
        logits = reader.after(tokens[:3] if end == 3 else tokens[end - 1 : end])
        np.testing.assert_allclose(logits, torch_gpt(weights, [tokens[:end][-12:]])[0, -1].detach(), atol=2e-5)
        assert len(whole_passes) == max(0, end - 12)


def test_first_weights_come_from_the_seed_unless_they_were_changed(net):
    fresh, other = GPT(11, 32, 1), GPT(11, 32, 1)
    assert fresh.needs_first_weights and not net.needs_first_weights
    fresh.initialize(3), other.initialize(3)
    np.testing.assert_equal(values_of(fresh), values_of(other))
    other.initialize(4)
    assert (fresh.embedding.weight.numpy() != other.embedding.weight.numpy()).all()
