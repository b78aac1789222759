"""Safetensors to GGUF with 8-bit weights, without PyTorch, for dense Llama-shaped models with byte-level BPE."""

from __future__ import annotations

import json
import re
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

import gguf
import numpy as np
from numpy.typing import NDArray

from seamline_local._tags import TAGS

Json = dict[str, Any]
Weights = NDArray[np.float32]

_ARCHITECTURES = {
    "LlamaForCausalLM": gguf.MODEL_ARCH.LLAMA,
    "SmolLM3ForCausalLM": gguf.MODEL_ARCH.SMOLLM3,
    "GraniteForCausalLM": gguf.MODEL_ARCH.GRANITE,
    "GraniteMoeHybridForCausalLM": gguf.MODEL_ARCH.GRANITE,
}
_CL100K = (
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}{1,3}"
    r"| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+"
)
# llama.cpp knows each way of splitting text by a name.
_SPLITTERS = {("ByteLevel",): "gpt-2", ("Digits", "ByteLevel"): "smollm", (_CL100K, "ByteLevel"): "dbrx"}
_DTYPES = {"F32": "<f4", "F16": "<f2", "BF16": "<u2"}
_ROWS_AT_ONCE = 4096


class Unsupported(Exception):
    """The text completes "it cannot be converted, because ..."."""


def check(folder: Path) -> None:
    """Raise Unsupported if the model's small files show that its weights are not worth fetching."""
    config = _read(folder / "config.json")
    _architecture(config)
    _splitter(_read(folder / "tokenizer.json"))


def convert(folder: Path, shards: Sequence[Path], target: Path, advance: Callable[[int], object]) -> None:
    """Write `target`, telling `advance` how many bytes of the shards each step has used."""
    config = _read(folder / "config.json")
    architecture = _architecture(config)
    names = gguf.get_tensor_name_map(architecture, config["num_hidden_layers"])
    writer = gguf.GGUFWriter(target, gguf.MODEL_ARCH_NAMES[architecture])
    try:
        _add_shape(writer, config, architecture)
        _add_vocabulary(writer, folder, config)
        for shard in shards:
            for source, stored, dtype in _tensors(shard):
                for part, rows in _arranged(source, stored, config):
                    if (name := names.get_name(part, try_suffixes=(".weight", ".bias"))) is None:
                        raise Unsupported(f"its tensor {part} is unknown")
                    _add_tensor(writer, name, rows, dtype)
                advance(stored.nbytes)
        writer.write_header_to_file()
        writer.write_kv_data_to_file()
        writer.write_tensors_to_file()
    finally:
        writer.close()


def _read(path: Path) -> Json:
    if not path.is_file():
        raise Unsupported(f"it has no {path.name}")
    return dict(json.loads(path.read_bytes()))


def _architecture(config: Json) -> gguf.MODEL_ARCH:
    name = (config.get("architectures") or ["unnamed"])[0]
    if name not in _ARCHITECTURES:
        raise Unsupported(f"its architecture is {name}, and only dense Llama, SmolLM3 and Granite models can be")
    if config.get("num_local_experts") or set(config.get("layer_types") or ()) - {"attention", "full_attention"}:
        raise Unsupported("it has expert or state-space layers")
    rope = config.get("rope_scaling") or config.get("rope_parameters") or {"rope_type": "default"}
    if rope.get("rope_type") != "default" or config.get("position_embedding_type", "rope") != "rope":
        raise Unsupported("its position embedding is not plain RoPE")
    if name == "SmolLM3ForCausalLM" and config.get("no_rope_layer_interval", 4) != 4:
        raise Unsupported("llama.cpp leaves out RoPE in every fourth layer, and this model in others")
    if config.get("quantization_config"):
        raise Unsupported("its weights are already quantized")
    return _ARCHITECTURES[name]


def _splitter(tokenizer: Json) -> str:
    first = tokenizer.get("pre_tokenizer") or {}
    steps = tuple(
        step.get("pattern", {}).get("Regex", step.get("type")) for step in first.get("pretokenizers", [first])
    )
    if tokenizer["model"].get("type") != "BPE" or steps not in _SPLITTERS:
        raise Unsupported("its tokenizer is of an unknown kind")
    return "llama-bpe" if _CL100K in steps and tokenizer["model"].get("ignore_merges") else _SPLITTERS[steps]


def _add_shape(writer: gguf.GGUFWriter, config: Json, architecture: gguf.MODEL_ARCH) -> None:
    heads = config["num_attention_heads"]
    head_size = config.get("head_dim") or config["hidden_size"] // heads
    writer.add_file_type(gguf.LlamaFileType.MOSTLY_Q8_0)
    writer.add_quantization_version(gguf.GGML_QUANT_VERSION)
    writer.add_vocab_size(config["vocab_size"])
    writer.add_context_length(config["max_position_embeddings"])
    writer.add_embedding_length(config["hidden_size"])
    writer.add_block_count(config["num_hidden_layers"])
    writer.add_feed_forward_length(config.get("shared_intermediate_size") or config["intermediate_size"])
    writer.add_head_count(heads)
    writer.add_head_count_kv(config.get("num_key_value_heads") or heads)
    writer.add_key_length(head_size)
    writer.add_value_length(head_size)
    writer.add_rope_dimension_count(head_size)
    writer.add_rope_freq_base((config.get("rope_parameters") or config).get("rope_theta", 10_000))
    writer.add_layer_norm_rms_eps(config["rms_norm_eps"])
    if architecture == gguf.MODEL_ARCH.GRANITE:
        writer.add_attention_scale(config["attention_multiplier"])
        writer.add_embedding_scale(config["embedding_multiplier"])
        writer.add_residual_scale(config["residual_multiplier"])
        writer.add_logit_scale(config["logits_scaling"])


def _add_vocabulary(writer: gguf.GGUFWriter, folder: Path, config: Json) -> None:
    tokenizer, settings = _read(folder / "tokenizer.json"), _read(folder / "tokenizer_config.json")
    entries = {index: (text, gguf.TokenType.NORMAL) for text, index in tokenizer["model"]["vocab"].items()}
    # SmolLM3's tokenizer has a token for each tag, but the model writes the tags as ordinary text. Given those tokens,
    # it misspells the tags or calls no tool.
    as_text = TAGS if _architecture(config) == gguf.MODEL_ARCH.SMOLLM3 else ()
    for token in tokenizer.get("added_tokens", ()):
        if token["content"] in as_text:
            continue
        control = token["special"] or re.fullmatch(r"<\|.*\|>", token["content"])
        entries[token["id"]] = token["content"], gguf.TokenType.CONTROL if control else gguf.TokenType.USER_DEFINED
    ordered = [entries.get(index, (f"[PAD{index}]", gguf.TokenType.UNUSED)) for index in range(config["vocab_size"])]
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre(_splitter(tokenizer))
    writer.add_token_list([text for text, _ in ordered])
    writer.add_token_types([kind for _, kind in ordered])
    writer.add_token_merges(
        [pair if isinstance(pair, str) else " ".join(pair) for pair in tokenizer["model"]["merges"]]
    )
    ids = {text: index for index, (text, _) in entries.items()}
    for role, add in ("bos", writer.add_bos_token_id), ("eos", writer.add_eos_token_id):
        token = settings.get(f"{role}_token")
        if (text := token["content"] if isinstance(token, dict) else token) in ids:
            add(ids[text])
    if not settings.get("bos_token"):  # llama.cpp would start every prompt with a token of its own choice, a comma
        writer.add_add_bos_token(False)
    elif "add_bos_token" in settings:
        writer.add_add_bos_token(bool(settings["add_bos_token"]))
    separate = folder / "chat_template.jinja"
    if template := separate.read_text("utf-8") if separate.is_file() else settings.get("chat_template"):
        writer.add_chat_template(template)


def _tensors(shard: Path) -> Iterator[tuple[str, NDArray[Any], str]]:
    with shard.open("rb") as file:
        size = int.from_bytes(file.read(8), "little")
        if size > shard.stat().st_size:
            raise ValueError(f"{shard.name} is not a safetensors file")
        for name, entry in json.loads(file.read(size)).items():
            if name == "__metadata__" or name.endswith(".inv_freq"):
                continue
            if entry["dtype"] not in _DTYPES:
                raise Unsupported(f"its weights are of type {entry['dtype']}")
            start, end = entry["data_offsets"]
            file.seek(8 + size + start)
            stored = np.frombuffer(file.read(end - start), _DTYPES[entry["dtype"]])
            yield name, stored.reshape(entry["shape"]), entry["dtype"]


def _arranged(name: str, rows: NDArray[Any], config: Json) -> Iterator[tuple[str, NDArray[Any]]]:
    """A tensor as llama.cpp lays it out."""
    if ".q_proj." in name or ".k_proj." in name:
        # Transformers rotates the two halves of a head together; llama.cpp rotates neighbours.
        heads = (".k_proj." in name and config.get("num_key_value_heads")) or config["num_attention_heads"]
        yield name, rows.reshape(heads, 2, -1, *rows.shape[1:]).swapaxes(1, 2).reshape(rows.shape)
    elif "shared_mlp.input_linear" in name:
        for role, half in zip(("gate", "up"), np.split(rows, 2), strict=True):
            yield name.replace("shared_mlp.input_linear", f"mlp.{role}_proj"), half
    else:
        yield name.replace("shared_mlp.output_linear", "mlp.down_proj"), rows


def _add_tensor(writer: gguf.GGUFWriter, name: str, rows: NDArray[Any], dtype: str) -> None:
    def floats(stored: NDArray[Any]) -> Weights:
        return (stored.astype(np.uint32) << 16).view(np.float32) if dtype == "BF16" else stored.astype(np.float32)

    kind = gguf.GGMLQuantizationType.Q8_0
    if rows.ndim == 1 or rows.shape[-1] % gguf.GGML_QUANT_SIZES[kind][0]:
        writer.add_tensor(name, floats(rows))
        return
    starts = range(0, len(rows), _ROWS_AT_ONCE)
    blocks = [gguf.quantize(floats(rows[start : start + _ROWS_AT_ONCE]), kind) for start in starts]
    writer.add_tensor(name, np.concatenate(blocks), raw_dtype=kind)
