"""What an encoder's folder says about itself, read without loading any weight."""

from dataclasses import dataclass
from functools import cached_property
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
STARTS_AFTER_PADDING = "roberta", "xlm-roberta", "camembert"  # their first position follows their pad id
# The names that sentence-transformers tries, in its order.
_SENTENCE_CONFIGS = [
    f"sentence_{family}_config.json"
    for family in ("bert", "roberta", "distilbert", "camembert", "albert", "xlm-roberta", "xlnet")
]
_WITH_POSITION_TYPES = "bert", "roberta", "xlm-roberta", "distilbert", "mpnet"
_LFS_POINTER = b"version https://git-lfs"
_FILE_PATTERNS = (
    "*config*.json", "modules.json", "tokenizer.json", "special_tokens_map.json", "added_tokens.json",
    "vocab.*", "merges.txt", "*.model", "*.index.json",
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
        self._library_config = _read_settings(folder / "config_sentence_transformers.json", {})
        self.pooling_config = next((m.config for m in self.modules if m.kind == "Pooling"), {})

    def _settings(self, name: str) -> dict[str, Any]:
        return _read_settings(self.transformer / name, {})

    @property
    def files(self) -> list[str]:
        """The files that decide the vectors. Model cards and other runtimes' weights do not."""
        chosen = set()
        for folder in {self.folder, *(module.folder for module in self.modules)}:
            chosen |= {path for pattern in _FILE_PATTERNS for path in folder.glob(pattern)}
            chosen |= set(self.weight_files(folder))
        return [name for name in files_under(self.folder) if self.folder / name in chosen]

    def weight_files(self, folder: Path) -> list[Path]:
        """Of the transformer's folder or a module's: those that transformers would read, and no other."""
        for name in "model.safetensors", "pytorch_model.bin":
            if (folder / name).exists():
                return [folder / name]
            if shards := _read_settings(folder / f"{name}.index.json", {}).get("weight_map"):
                return sorted({folder / Path(shard).name for shard in shards.values()})
        return []

    @property
    def folders_without_weights(self) -> list[Path]:
        folders = [self.transformer, *(module.folder for module in self.modules if module.kind == "Dense")]
        return [
            folder
            for folder in folders
            if not ((files := self.weight_files(folder)) and all(map(Path.exists, files)))
        ]

    def check_files(self) -> None:
        if lacking := self.folders_without_weights:
            raise InputError(
                f"{lacking[0]} lacks the weights: it needs a model.safetensors or a pytorch_model.bin, or "
                "all the shards of one. Download or save the model again."
            )
        for name in self.files:
            with (self.folder / name).open("rb") as file:
                if file.read(len(_LFS_POINTER)) == _LFS_POINTER:
                    raise InputError(
                        f"{self.folder / name} is a Git LFS pointer, and not the file itself. "
                        "Install Git LFS, and run `git lfs pull` in that folder."
                    )

    def check_architecture(self) -> None:
        """Refuse what transformers would load without a word, and then compute wrongly."""
        for name, config in ("config.json", self.config), ("tokenizer_config.json", self.tokenizer_config):
            if config.get("auto_map"):
                raise InputError(
                    f"The encoder in {self.folder} needs code of its own (auto_map in {name}), and embedpipe "
                    "never runs a checkpoint's code. Choose another encoder."
                )
        positions = str(self.config.get("position_embedding_type") or "absolute")
        if positions.startswith("relative_key") or (
            positions != "absolute" and self.config["model_type"] in _WITH_POSITION_TYPES
        ):
            raise InputError(
                f"The encoder in {self.folder} has {positions} positions (position_embedding_type in "
                "config.json), which neither embedpipe nor transformers 5 computes. Choose another encoder."
            )

    @cached_property
    def sentence_config(self) -> dict[str, Any]:
        return next(filter(None, map(self._settings, _SENTENCE_CONFIGS)), {})

    @property
    def lowercases(self) -> bool:
        return bool(self.sentence_config.get("do_lower_case"))

    @property
    def truncation_side(self) -> str | None:
        """None leaves it to tokenizer.json."""
        config = self.sentence_config
        own = config.get("processor_kwargs") or config.get("tokenizer_args") or {}
        return own.get("truncation_side") or self.tokenizer_config.get("truncation_side")

    @property
    def truncate_dim(self) -> int | None:
        """How many of a vector's first dimensions are kept, in a Matryoshka model."""
        return self._library_config.get("truncate_dim")

    @property
    def normalizes(self) -> bool:
        return any(module.kind == "Normalize" for module in self.modules)

    @property
    def first_position(self) -> int:
        if self.config["model_type"] in STARTS_AFTER_PADDING and self.config.get("pad_token_id") is not None:
            return self.config["pad_token_id"] + 1
        return 2 if self.config["model_type"] in (*STARTS_AFTER_PADDING, "mpnet") else 0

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
        settings = self._library_config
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
