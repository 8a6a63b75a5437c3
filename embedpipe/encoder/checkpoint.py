"""What an encoder's folder says about itself, read from its JSON files alone."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from embedpipe.errors import InputError
from embedpipe.files import files_under, read_json

# One text, or two that the encoder reads together.
Text = str | tuple[str, str]

# sentence-transformers' older pooling schema, in the order in which it joins several modes.
POOLING_FLAGS = {
    "cls": "pooling_mode_cls_token",
    "max": "pooling_mode_max_tokens",
    "mean": "pooling_mode_mean_tokens",
    "mean_sqrt_len_tokens": "pooling_mode_mean_sqrt_len_tokens",
    "weightedmean": "pooling_mode_weightedmean_tokens",
    "lasttoken": "pooling_mode_lasttoken",
}
_POSITIONS_START_AT_TWO = {"roberta", "xlm-roberta", "camembert", "mpnet"}
_FILE_PATTERNS = (
    "*config*.json", "modules.json", "tokenizer.json", "special_tokens_map.json", "added_tokens.json",
    "vocab.*", "merges.txt", "*.model", "*.index.json", "*.safetensors",
)  # fmt: skip


@dataclass(frozen=True)
class EncoderSpec:
    """Everything besides the files that decides a text's vector."""

    pooling: str  # one mode, or several joined by "+"
    max_length: int
    prefix: str
    precision: str
    windows: int = 1  # a longer text than `max_length` is read in up to this many pieces

    @property
    def tokens_read(self) -> int:
        return self.max_length * self.windows

    @property
    def identity(self) -> dict[str, Any]:
        """What names a cache. One window is left unsaid, as caches from before windows have it."""
        return {key: value for key, value in vars(self).items() if (key, value) != ("windows", 1)}


@dataclass(frozen=True)
class Module:
    """A step of a sentence-transformers checkpoint."""

    kind: str
    folder: Path

    @property
    def config(self) -> dict[str, Any]:
        return _read_settings(self.folder / "config.json", {})


class Checkpoint:
    """A transformers or sentence-transformers folder."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.modules = [
            Module(module["type"].rpartition(".")[2], folder / module["path"])
            for module in _read_settings(folder / "modules.json", [])
        ]
        for module in self.modules:
            if module.kind not in ("Transformer", "Pooling", "Dense", "Normalize"):
                raise InputError(
                    f"The encoder in {folder} has a {module.kind} module, which embedpipe cannot run. "
                    "Choose one made of Transformer, Pooling, Dense and Normalize modules."
                )
            if not module.folder.resolve().is_relative_to(folder.resolve()):
                raise InputError(f"{folder / 'modules.json'} names {module.folder}, which is outside it.")
        self.transformer = self.modules[0].folder if self.modules else folder
        self.config: dict[str, Any] = self._settings("config.json")
        if "model_type" not in self.config:
            raise InputError(
                f"{folder} is not a model: it has no config.json with a model_type. "
                "Give a folder saved by transformers or sentence-transformers."
            )
        self.tokenizer_config = self._settings("tokenizer_config.json")
        self.sentence_config = self._settings("sentence_bert_config.json")
        self.pooling_config = next((m.config for m in self.modules if m.kind == "Pooling"), {})

    def _settings(self, name: str) -> dict[str, Any]:
        return _read_settings(self.transformer / name, {})

    @property
    def files(self) -> list[str]:
        """The files that decide the vectors. Model cards and other runtimes' weights do not."""
        chosen = set()
        for folder in {self.folder, *(module.folder for module in self.modules)}:
            pickled = () if any(folder.glob("*.safetensors")) else ("pytorch_model*.bin",)
            chosen |= {path for pattern in _FILE_PATTERNS + pickled for path in folder.glob(pattern)}
        return [name for name in files_under(self.folder) if self.folder / name in chosen]

    @property
    def normalizes(self) -> bool:
        return any(module.kind == "Normalize" for module in self.modules)

    @property
    def first_position(self) -> int:
        return 2 if self.config["model_type"] in _POSITIONS_START_AT_TWO else 0

    @property
    def most_tokens(self) -> int:
        positions = self.config.get("max_position_embeddings") or self.config.get("n_positions") or 512
        return positions - self.first_position

    def spec(
        self,
        pooling: str = "auto",
        max_length: int | str = "auto",
        prefix: str = "auto",
        precision: str = "auto",
    ) -> EncoderSpec:
        """Settle the settings that the checkpoint decides. The precision depends on the machine."""
        return EncoderSpec(
            pooling=self._own_pooling() if pooling == "auto" else pooling,
            max_length=self._length_limit(max_length),
            prefix=self._own_prefix() if prefix == "auto" else prefix,
            precision=precision,
        )

    def no_pooler(self) -> InputError:
        return InputError(f"The encoder in {self.folder} has no pooler. Set pooling to mean, cls or max.")

    def _own_pooling(self) -> str:
        flagged = [mode for mode, flag in POOLING_FLAGS.items() if self.pooling_config.get(flag)]
        modes = self.pooling_config.get("pooling_mode") or flagged or "mean"
        return modes if isinstance(modes, str) else "+".join(modes)

    def _own_prefix(self) -> str:
        settings = _read_settings(self.folder / "config_sentence_transformers.json", {})
        return (settings.get("prompts") or {}).get(settings.get("default_prompt_name")) or ""

    def _length_limit(self, asked: int | str) -> int:
        most = self.most_tokens
        if isinstance(asked, str):
            own = self.sentence_config.get("max_seq_length") or self.tokenizer_config.get("model_max_length")
            return int(min(own or most, most))
        if asked > most:
            raise InputError(
                f"max_length is {asked}, but this encoder reads at most {most} tokens. Lower it."
            )
        return asked


def _read_settings(path: Path, absent: Any) -> Any:
    try:
        return read_json(path) if path.exists() else absent
    except ValueError as error:
        raise InputError(f"{path} is damaged ({error}). Download or save the encoder again.") from error
