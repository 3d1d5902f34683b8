"""Texts, tokenizers and token files that the tests make, and a GPT in PyTorch that shares no code with ours."""

import pickle
from pathlib import Path

import numpy as np

WORDS = ["the", "cat", "sat", "on", "a", "mat", "and", "then", "naïve", "dogs", "ran", "off", "<b>", "猫"]
END = "<|endoftext|>"
TINY = {"widths": (32,), "context": 16, "batch_size": 8, "steps": 40, "precision": "float32"}
TINY_FLAGS = "--widths", 32, "--context", 16, "--batch-size", 8, "--steps", 40, "--precision", "float32"


def prose(words=2000, seed=0):
    rng = np.random.default_rng(seed)
    gaps = rng.choice([" ", ", ", ".\n", "\n\n", "  "], words, p=[0.8, 0.05, 0.05, 0.05, 0.05])
    return "".join(word + gap for word, gap in zip(rng.choice(WORDS, words), gaps, strict=True))


def written(name, text=None):
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    Path(name).write_bytes((prose() if text is None else text).encode())
    return str(name)


def whole(tokens):
    return np.concatenate([tokens.train[:], tokens.val[:]]).tolist()


def trained_tokenizer(path="tokenizer.json", style="bytes"):
    """As GPT-2's, or as Llama 2's, which marks the start of every text and asks for padding and truncation too."""
    from tokenizers import Tokenizer, decoders, models, normalizers, pre_tokenizers, trainers

    tokenizer, alphabet = Tokenizer(models.BPE(unk_token=None if style == "bytes" else "<unk>")), []
    if style == "bytes":
        tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
        tokenizer.decoder, alphabet = decoders.ByteLevel(), pre_tokenizers.ByteLevel.alphabet()
    else:
        tokenizer.normalizer = normalizers.Sequence([normalizers.Prepend("▁"), normalizers.Replace(" ", "▁")])
        tokenizer.pre_tokenizer = pre_tokenizers.Split("▁", "merged_with_next")
        tokenizer.decoder = decoders.Metaspace()
    special = [END] if style == "bytes" else ["<unk>", "</s>"]
    size = len(alphabet) + 40
    trainer = trainers.BpeTrainer(
        vocab_size=size, special_tokens=special, initial_alphabet=alphabet, show_progress=False
    )
    tokenizer.train_from_iterator([prose()], trainer)
    plain = Tokenizer.from_str(tokenizer.to_str())
    tokenizer.enable_truncation(20)
    tokenizer.enable_padding()
    Path(path).parent.mkdir(exist_ok=True)
    tokenizer.save(str(path))
    return plain


def word_tokenizer(folder, words, special):
    """Whole words, which are numbered from 1. It gives them back with one space between any two."""
    from tokenizers import Tokenizer, models, pre_tokenizers

    tokenizer = Tokenizer(models.WordLevel({word: n for n, word in enumerate(["<unk>", *words, *special])}, "<unk>"))
    tokenizer.pre_tokenizer = pre_tokenizers.Whitespace()
    tokenizer.add_special_tokens(["<unk>", *special])
    Path(folder).mkdir(exist_ok=True)
    tokenizer.save(f"{folder}/tokenizer.json")
    return tokenizer


def nanogpt(folder, train, val=None, alphabet=None, dtype="<u2"):
    Path(folder).mkdir(exist_ok=True)
    for name, tokens in {"train": train, "val": val}.items():
        if tokens is not None:
            np.asarray(tokens).astype(dtype).tofile(Path(folder, f"{name}.bin"))
    if alphabet:
        itos = dict(enumerate(alphabet))
        meta = {"vocab_size": len(itos), "itos": itos, "stoi": {text: token for token, text in itos.items()}}
        Path(folder, "meta.pkl").write_bytes(pickle.dumps(meta))
    return folder


def shard(path, tokens, magic=20240520, version=1, dtype="<u2", count=None):
    header = np.zeros(256, "<i4")
    header[:3] = magic, version, len(tokens) if count is None else count
    Path(path).parent.mkdir(exist_ok=True)
    Path(path).write_bytes(header.tobytes() + np.asarray(tokens).astype(dtype).tobytes())
    return Path(path)


def torch_gpt(weights, tokens):
    """`weights` are PyTorch tensors by our names. Positions turn pairs of channels as complex numbers."""
    import torch

    tokens = torch.as_tensor(np.array(tokens, np.int64))
    length = tokens.shape[1]
    angles = torch.arange(length)[:, None] / 1000 ** (torch.arange(16, dtype=torch.float64) / 16)
    turns, later = torch.polar(torch.ones_like(angles), angles)[:, None], torch.ones(length, length).triu(1).bool()

    def norm(x):
        return x / (x.square().mean(-1, keepdim=True) + 1e-6).sqrt()

    def shifted(x):
        x, half = norm(x), x.shape[-1] // 2
        return torch.cat([x[..., :half], x[..., half:].roll(1, 1) * (torch.arange(length) > 0)[:, None]], -1)

    x = norm(weights["embedding.weight"][tokens])
    for block in range((len(weights) - 2) // 6):
        own = {name.split(".")[2]: value.T for name, value in weights.items() if name.startswith(f"blocks.{block}.")}
        q, k, v = ((shifted(x) @ own[name]).unflatten(-1, (-1, 32)) for name in ("query", "key", "value"))
        q, k = (torch.complex(*norm(each).chunk(2, -1)) * turns for each in (q, k))
        scores = 1.5 * torch.einsum("bqhc,bkhc->bhqk", q, k.conj()).real / 32**0.5
        x = (
            x
            + torch.einsum("bhqk,bkhc->bqhc", scores.masked_fill(later, -np.inf).softmax(-1), v).flatten(2) @ own["mix"]
        )
        x = x + (shifted(x) @ own["up"]).relu().square() @ own["down"]
    return norm(x) @ weights["head.weight"].T


def mean_loss(logits_of, tokens, length):
    """Over every token but the first, a window at a time, in float64."""
    tokens, total = np.array(tokens[:], np.int64), 0.0
    for start in range(0, len(tokens) - 1, length):
        window = tokens[start : start + length + 1]
        logits = np.asarray(logits_of(window[None, :-1]), np.float64)[0]
        total += (np.log(np.exp(logits).sum(1)) - logits[np.arange(len(logits)), window[1:]]).sum()
    return total / (len(tokens) - 1)
