"""Training on tokens, and every way to such a run's answers."""

import html
import json
import math
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
from tinygrad import Tensor, nn

from datasets import batches, fetch_tokens, subset, windows
from extra.errors import DatasetError, UsageError
from extra.nets import GPT
from extra.nets.weights import set_values, values_of
from extra.trainer import GPT_PRESETS, Recipe, fit, load_run, presets
from extra.trainer.text.generating import Sampler
from test.support.plans import plan_of
from test.support.processes import refusal, tinyfeed
from test.support.runs import assert_same_run, interrupted, losses, result, weights
from test.support.texts import TINY, TINY_FLAGS, mean_loss, nanogpt, prose, torch_gpt, trained_tokenizer, written

pytestmark = [pytest.mark.xdist_group("text"), pytest.mark.usefixtures("plain_kernels")]
HOSTILE = prose().replace("ran", "\x1b[2J</pre><script>")


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    """A run of the command, whose text and cache are then gone."""
    folder = tmp_path_factory.mktemp("text")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("TINYFEED_CACHE", str(folder / "gone"))
        said = tinyfeed(
            "train-gpt", "--data", written(folder / "gone/a.txt", HOSTILE), *TINY_FLAGS, "--out", folder / "run"
        )
    shutil.rmtree(folder / "gone")
    assert "image" not in said.stdout + said.stderr and "bits a byte" in said.stdout
    return folder / "run"


@pytest.fixture
def tokens():
    return fetch_tokens(written("a.txt", HOSTILE))


def reference(folder):
    tensors = {name: torch.tensor(values, dtype=torch.float64) for name, values in weights(folder).items()}
    return lambda x: torch_gpt(tensors, x).numpy()


class Bigram:
    def __init__(self, outputs=40):
        self.table = nn.Embedding(outputs, outputs)
        set_values(self, {"table.weight": np.zeros((outputs, outputs))})

    def __call__(self, tokens):
        return self.table(tokens)


def test_every_way_to_the_score_gives_the_mean_over_the_whole_validation_text(trained, tokens):
    run, expected = load_run(trained), mean_loss(reference(trained), tokens.val, 16)
    assert (len(tokens.val) - 1) % 16 and expected < 0.5 * math.log(tokens.vocab_size)
    bits = expected * (len(tokens.val) - 1) / math.log(2) / len(tokens.decode(tokens.val[1:]).encode())
    typed = json.loads(tinyfeed("evaluate", trained, "a.txt", "--json").stdout)
    for scores in (run.result, run.evaluate(tokens), run.evaluate(windows(tokens.val, 5)), typed):
        assert scores["tokens"] == len(tokens.val) - 1
        np.testing.assert_allclose([scores["loss"], scores["bits_per_byte"]], [expected, bits], 1e-5)
    np.testing.assert_allclose([mean_loss(run.logits, tokens.val, 16), run.history[-1]["val_loss"]], expected, 1e-5)
    assert run.history[0]["loss"] == pytest.approx(math.log(tokens.vocab_size), 1e-5)
    assert sum("val_loss" in row for row in run.history) == 10 and not [key for key in run.result if "image" in key]


def test_another_text_is_scored_in_the_runs_own_tokens(trained, tokens):
    run, other = load_run(trained), fetch_tokens(written("b.txt", "the cat sat on a mat " * 20))
    expected = mean_loss(reference(trained), tokens.encode(other.decode(other.val)), 16)
    assert run.evaluate(other)["loss"] == pytest.approx(expected, 1e-5)
    assert "loss " in repr(run) and "characters" in run._repr_html_()
    said = refusal("evaluate", trained, written("c.txt", "Z" * 99))
    assert "c.txt cannot be scored" in said and "lacks 'Z'" in said


def test_generated_text_follows_the_logits_of_the_training_pass(trained, tokens):
    run, ids = load_run(trained), tokens.encode("the ").tolist()
    for _ in range(30):
        ids.append(int(reference(trained)([ids[-run.context :]])[0, -1].argmax()))
    assert run.generate("the ", 30, temperature=0) == run.generate("the ", 30, top_k=1) == tokens.decode(ids[4:])
    assert run.generate(tokens.decode(ids[:25]), 9, temperature=0) == tokens.decode(ids[25:])
    drawn = run.generate("the ", 300, temperature=0.9, top_k=9, seed=1)
    assert len(drawn) == 300 and drawn[:50] != run.generate("the ", 50, temperature=0.9, top_k=9, seed=2)
    typed = tinyfeed(
        "generate", trained, "--prompt", "the ", *["--length", 300, "--temperature", 0.9, "--top-k", 9, "--seed", 1]
    )
    assert "\x1b" in drawn and typed.stdout == "the " + drawn.replace("\x1b", "\\x1b") + "\n"


def test_the_sampler_draws_by_the_temperature_from_the_top_k():
    sampler, logits = Sampler(2, 3, 0), np.log([4, 0.5, 16, 1], dtype=np.float32)
    shares = np.bincount([sampler(logits) for _ in range(4000)]) / 4000
    np.testing.assert_allclose(shares, [2 / 7, 0, 4 / 7, 1 / 7], atol=0.025)
    assert shares[1] == 0 and Sampler(1e-320, None, 0)(logits) == 2


def test_the_reports_sample_stays_text(trained):
    page, sample = (trained / "report.html").read_text(), load_run(trained).generate("", 400, temperature=0.8)
    assert "<" in sample and f"<pre>\n{html.escape(sample).replace(chr(27), chr(92) + 'x1b')}</pre>" in page
    assert page.count("<polyline") == 2 and "tokens a second" in page and "images" not in page


def test_mistakes_with_a_run_are_refused(trained):
    run = load_run(trained)
    assert "lacks 'Z', 'Ω'" in refusal("generate", trained, "--prompt", "the ZΩ")
    for flag, value in (
        ("--temperature", -1),
        ("--temperature", "nan"),
        ("--top-k", 0),
        ("--length", -1),
        ("--seed", -1),
    ):
        assert flag in refusal("generate", trained, flag, value)
    for command in (
        ("predict", trained, "a.png"),
        ("export", trained, "--out", "a.onnx"),
        ("finetune", "sample", "--model", trained),
    ):
        assert "has learnt text" in refusal(*command)
    assert "has learnt classes" in refusal("generate", Path(__file__).parents[2] / "project/stored/v3/finished")
    for x, cause in ([[0] * 17], "1 to 16 tokens"), ([1, 2], "rows of"), ([[999]], "beyond the vocabulary"):
        with pytest.raises(UsageError, match=cause):
            run.logits(x)


def test_the_first_steps_are_pytorchs(tokens):
    """PyTorch's own Muon rounds to bfloat16, so its few lines are written out here."""
    (net := GPT(tokens.vocab_size, 32, 1)).initialize(5)
    own = {name: torch.tensor(a, dtype=torch.float64, requires_grad=True) for name, a in values_of(net).items()}
    rates = {"muon_lr": 0.02, "embedding_lr": 0.1, "head_lr": 0.01, "weight_decay": 0.3, "hold": 0.5}
    run = fit(tokens, seed=5, **TINY | rates | {"steps": 4})
    ends = [{"params": [own[f"{name}.weight"]]} for name in ("embedding", "head")]
    adam, velocities = torch.optim.Adam(ends, betas=(0.9, 0.95)), dict.fromkeys(own, 0)
    loader = batches(windows(tokens.train, 16), 8, shuffle=True, seed=5, tensors=False)
    for factor, row, (x, y) in zip((1, 1, 1, 0.5), run.history, loader, strict=False):
        loss = torch.nn.functional.cross_entropy(torch_gpt(own, x).flatten(0, 1), torch.tensor(y).long().flatten())
        assert row["loss"] == pytest.approx(loss.item(), 1e-4)
        for weight, grad in zip(own.values(), torch.autograd.grad(loss, list(own.values())), strict=True):
            weight.grad = grad
        adam.param_groups[0]["lr"], adam.param_groups[1]["lr"] = 0.1 * factor, 0.01 * factor
        adam.step()
        for name in (name for name in own if name.startswith("blocks")):
            velocities[name] = 0.9 * velocities[name] + own[name].grad
            u = own[name].grad + 0.9 * velocities[name]
            u = u / (u.norm() + 1e-7)
            for _ in range(5):
                u = 3.4445 * u - 4.7750 * u @ u.T @ u + 2.0315 * u @ u.T @ u @ u.T @ u
            own[name].data -= 0.02 * factor * (0.3 * own[name].data + u * max(1, len(u) / u.shape[1]) ** 0.5)
    for name, values in weights(run.path).items():
        assert np.linalg.norm(values - own[name].detach().numpy()) < 2e-3 * own[name].norm(), name


@pytest.mark.slow
def test_it_resumes_to_the_same_bits_across_epochs_and_with_dropout():
    tokens, options = fetch_tokens(written("a.txt", prose(300))), TINY | {"dropout": 0.2, "checkpoint_every": 13}
    assert fit(tokens, out="whole", **options).history[-1]["epoch"] > 2
    interrupted(tokens, out="broken", **options)
    for data, changed, named in (
        (fetch_tokens(written("b.txt", prose(300, 1))), {}, "the text"),
        (tokens, {"context": 8}, "context"),
    ):
        with pytest.raises(UsageError, match=f"differs in .*{named}"):
            fit(data, out="broken", resume=True, **options | changed)
    assert fit(tokens, out="broken", resume=True, **options).result["resumed_from_step"] == 13
    assert_same_run("whole", "broken", "loss")
    assert fit(tokens, out="broken", resume=True, **options).result == result("broken")


def test_any_model_learns_from_windows(tokens, capsys):
    rows, options = windows(tokens.train[:5000], 8), {"steps": 30, "batch_size": 16, "lr": 0.3, "precision": "float32"}
    run = fit(rows, val=windows(tokens.val, 8), model=Bigram(), out="run", shift=3, **options)
    table = weights("run")["table.weight"]
    assert run.result["loss"] == pytest.approx(mean_loss(lambda x: table[x], tokens.val, 8), 1e-5)
    assert run.result["loss"] < 1.5 and "`shift` has no effect: it is for images" in capsys.readouterr().err
    with pytest.raises(UsageError, match="model of your own"):
        load_run("run")
    assert load_run("run", Bigram()).generate("the", 20, temperature=9) == run.generate("the", 20, temperature=9)


def test_bare_windows_hold_out_their_last_tenth_and_take_a_loss_of_your_own():
    """Only the last tenth has the token 3, whose row so never trains."""
    stream, options = np.array([0, 1, 2] * 120 + [3] * 40), {"epochs": 9, "batch_size": 4, "lr": 0.3, "adam_decay": 0}
    run = fit(windows(stream, 8), model=Bigram(5), **options)
    assert (run.result["scored_on"], run.result["tokens"], run.result["bits_per_byte"]) == ("hold-out", 39, None)
    assert run.result["loss"] == pytest.approx(math.log(5)) and run.history[-1]["loss"] < 0.1
    with pytest.raises(UsageError, match="tokenizer of these tokens is not known"):
        run.generate("a", 1)
    assert run.evaluate(subset(windows(stream, 8), [0, 5]))["tokens"] == 16
    own = fit(windows(stream, 8), model=Bigram(5), loss=Tensor.sparse_categorical_crossentropy, **options)
    np.testing.assert_allclose(losses(own.path), losses(run.path), 1e-3)


@pytest.mark.slow
def test_a_run_holds_its_subwords_and_one_of_gpt_2_trains_without_them(capsys):
    trained_tokenizer()
    tokens = fetch_tokens(written("a.txt"), tokenizer="tokenizer.json")
    run = fit(tokens, out="run", **TINY)
    Path("tokenizer.json").unlink()
    assert load_run("run").generate("猫 Z", 20) == run.generate("猫 Z", 20)
    assert f"loss {run.result['loss']:.4g} " in tinyfeed("evaluate", "run", "a.txt").stdout
    nats = run.result["loss"] * run.result["tokens"]
    assert run.result["bits_per_byte"] == pytest.approx(
        nats / math.log(2) / len(tokens.decode(tokens.val[1:]).encode())
    )
    offline = fit(fetch_tokens(nanogpt("set", np.arange(2000) % 7 * 7000)), out="offline", **TINY | {"steps": 9})
    assert offline.result["loss"] < 10 and offline.result["bits_per_byte"] is None
    assert "Without the tokenizer" in capsys.readouterr().err and "gpt2" in refusal("generate", "offline")


@pytest.mark.slow
def test_a_run_that_trained_without_its_tokenizer_has_text_once_that_is_downloaded(hub):
    from tokenizers import Tokenizer, models, pre_tokenizers

    words = Tokenizer(models.WordLevel({f"w{token}": token for token in range(50257)}, unk_token="w1"))
    words.pre_tokenizer, hub.models["openai-community/gpt2"] = pre_tokenizers.Whitespace(), Path()
    fit(fetch_tokens(nanogpt("set", np.arange(2000) % 7 * 7000)), out="run", **TINY)
    words.save("tokenizer.json")
    command = "generate", "run", "--prompt", "w0 w7000", "--length", 3, "--top-k", 1
    said = refusal(*command, env=hub.env)
    assert "Allow it once, or copy" in said and "--tokenizer" not in said and not hub.requests
    for offline in (0, 1):
        said = tinyfeed(*command, env=hub.env | {"TINYFEED_OFFLINE": offline}).stdout
        assert said.split() == ["w0", "w7000", "w14000", "w21000", "w28000"]


@pytest.mark.slow
def test_a_text_that_is_overfitted_is_said_to_be_and_patience_keeps_the_best(capsys):
    tokens = fetch_tokens(written("a.txt", prose(150)))
    last = fit(tokens, **TINY | {"steps": 300}).result["loss"]
    assert "overfitted its text" in capsys.readouterr().err
    run = fit(tokens, patience=2, **TINY | {"steps": 300})
    assert (
        run.result["loss"] == pytest.approx(min(row.get("val_loss", 9) for row in run.history))
        and run.result["loss"] < last
    )


def planned(train, recipe="quick", model=None, val=None, **keywords):
    return plan_of(train, recipe=recipe, model=model, val=val, **keywords)


def test_a_preset_adapts_to_a_short_text_unless_a_value_is_given(tokens):
    quick, plan = GPT_PRESETS["quick"], planned(tokens)
    assert plan.recipe.batch_size < quick.batch_size and plan.steps == quick.epochs * plan.steps_per_epoch
    assert presets.adapted_to_text(quick, 10**6).total_steps(10**6) == quick.steps
    assert planned(tokens, steps=5000).steps == 5000 and planned(tokens, epochs=90).steps == 90 * plan.steps_per_epoch
    own = planned(tokens, Recipe(steps=7, batch_size=3)).recipe
    assert (own.steps, own.batch_size, own.muon_lr, own.widths) == (7, 3, quick.muon_lr, quick.widths)
    assert planned(fetch_tokens(written("b.txt", prose(20))), "full").recipe.context < 16


@pytest.mark.parametrize(("rows", "steps"), [(116, 5 * 29), (468, 5 * 29), (2400, 1024), (3528, 2000), (10**6, 2000)])
def test_the_full_preset_reads_a_short_text_five_times_and_a_longer_one_more_often(rows, steps):
    """The fourth has as many windows as the text that the preset was chosen on."""
    assert presets.adapted_to_text(GPT_PRESETS["full"], rows).steps == steps


def test_a_val_that_is_shorter_than_a_window_is_scored(tokens):
    run = fit(windows(tokens.train, 8), val=windows(tokens.val[:4], 2), model=Bigram(), steps=1, batch_size=16)
    assert run.result["tokens"] == 3


def test_what_cannot_be_trained_is_refused(tokens):
    other = fetch_tokens(written("b.txt", "xyz" * 99))
    for keywords, cause in (
        ({"widths": (32, 64)}, "blocks are alike"),
        ({"widths": (40,)}, "multiple of 32"),
        ({"recipe": "94"}, "quick or full"),
        ({"batch_size": 9999}, "training windows"),
        ({"model": Bigram(5)}, "gives 5 logits"),
        ({"model": lambda x: (x, x)}, "gives a tuple"),
        ({"val": tokens.val}, "holds no windows"),
        ({"val": windows(other.val, 4)}, "another tokenizer"),
        ({"val": windows(np.arange(99), 4)}, "hold 98"),
        ({"task": "classes"}, "next token"),
        ({"augment": lambda x, draws: x}, "is for images"),
    ):
        with pytest.raises(UsageError, match=cause):
            fit(tokens, **keywords)
    with pytest.raises(DatasetError, match="too few"):
        fit(fetch_tokens(written("c.txt", "hello")))
    assert not Path("runs").exists()
