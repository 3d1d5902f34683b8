"""Hugging Face's `tokenizers`, before and after its version 1, and the files that describe a tokenizer."""

import contextlib
import json
from collections.abc import Callable
from typing import Any

from extra.errors import DatasetError, UsageError, importing_extra

FILE = "tokenizer.json"
Read = Callable[[str], bytes | None]  # gives one of a tokenizer's files by its name, if it has that
_CONFIGS = "tokenizer_config.json", "special_tokens_map.json"
_END_TOKENS = "<|endoftext|>", "<|end_of_text|>", "</s>", "<eos>", "[EOS]", "<|eos|>", "<|im_end|>", "[SEP]"


class Library:
    """One tokenizer, without the truncation and the padding that the files of many models ask for."""

    def __init__(self, name: str, read: Callable[[], bytes]) -> None:
        with importing_extra("tokenizers", name, DatasetError):
            import tokenizers
        self._name = name
        content = read()
        try:
            loaded: Any = tokenizers.Tokenizer.from_str(content.decode())
            self.unknown: str = getattr(loaded.model, "unk_token", None) or "<unk>"
            if hasattr(loaded, "compile"):
                loaded.truncation = loaded.padding = None
                self._loaded: Any = loaded.compile()
            else:
                loaded.no_truncation()
                loaded.no_padding()
                self._loaded = loaded
        except Exception as error:  # the library has no class of its own
            raise DatasetError(f"{name} is not a tokenizer ({str(error)[:120]}). Give a whole {FILE}.") from None
        self._encode = getattr(self._loaded, "encode_batch_fast", self._loaded.encode_batch)
        self.token: Callable[[str], int | None] = self._loaded.token_to_id

    def size(self) -> int:
        return int(max(self._loaded.get_vocab().values(), default=0)) + 1

    def encode(self, texts: list[str]) -> list[list[int]]:
        try:
            return [each.ids for each in self._encode(texts, add_special_tokens=False)]
        except Exception as error:
            raise UsageError(
                f"{self._name} cannot encode the text ({error}). Give another text or tokenizer."
            ) from None

    def decode(self, ids: list[int]) -> str:
        return str(self._loaded.decode(ids, skip_special_tokens=False))

    def usual_end(self) -> str | None:
        """The first of the usual end tokens that it has."""
        return next((text for text in _END_TOKENS if self.token(text) is not None), None)

    def own_end(self, read: Read) -> str | None:
        """The end token that its config names. With none, a special token of the usual names comes first."""
        for name in _CONFIGS:
            with contextlib.suppress(ValueError, AttributeError, KeyError):
                config = json.loads(read(name) or b"{}")
                token = config.get("eos_token") or config["sep_token"]
                text = token if isinstance(token, str) else token["content"]
                if self.token(text) is not None:
                    return str(text)
        special = {token.content for token in self._loaded.get_added_tokens_decoder().values()}
        return next((text for text in _END_TOKENS if text in special), self.usual_end())
