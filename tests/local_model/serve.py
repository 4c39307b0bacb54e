# /// script
# requires-python = ">=3.11"
# dependencies = ["gguf", "huggingface-hub", "numpy", "xllamacpp"]
# ///
"""Serves SmolLM2-1.7B-Instruct on a loopback port: `uv run tests/local_model/serve.py [PORT]`.

The first run downloads 3.4 GB and converts it to a 1 GB file in the user's cache.
"""

import json
import os
import sys
import threading
from pathlib import Path

import gguf
import numpy as np
import xllamacpp
from huggingface_hub import snapshot_download

MODEL = "HuggingFaceTB/SmolLM2-1.7B-Instruct"
CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "arc-local-model"
# The model's own template leaves tools out.
TEMPLATE = Path(__file__).with_name("chat.jinja")


def tensors(path):
    """Each weight of a BF16 safetensors file, as float32."""
    raw = np.memmap(path, mode="r")
    start = 8 + int.from_bytes(raw[:8].tobytes(), "little")
    for name, entry in json.loads(raw[8:start].tobytes()).items():
        if name != "__metadata__":
            assert entry["dtype"] == "BF16", entry
            first, last = (start + offset for offset in entry["data_offsets"])
            widened = raw[first:last].view("<u2").astype(np.uint32) << 16
            yield name, widened.view(np.float32).reshape(entry["shape"])


def describe(writer, config, tokenizer):
    writer.add_block_count(config["num_hidden_layers"])
    writer.add_context_length(config["max_position_embeddings"])
    writer.add_embedding_length(config["hidden_size"])
    writer.add_feed_forward_length(config["intermediate_size"])
    writer.add_head_count(config["num_attention_heads"])
    writer.add_head_count_kv(config["num_key_value_heads"])
    writer.add_rope_freq_base(config["rope_theta"])
    writer.add_rope_dimension_count(config["hidden_size"] // config["num_attention_heads"])
    writer.add_layer_norm_rms_eps(config["rms_norm_eps"])
    writer.add_vocab_size(config["vocab_size"])

    ids, merges = tokenizer["model"]["vocab"], tokenizer["model"]["merges"]
    tokens = sorted(ids, key=ids.get)
    special = {token["content"] for token in tokenizer["added_tokens"] if token["special"]}
    kinds = gguf.TokenType
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("smollm")
    writer.add_token_list(tokens)
    writer.add_token_merges([m if isinstance(m, str) else " ".join(m) for m in merges])
    writer.add_token_types([kinds.CONTROL if t in special else kinds.NORMAL for t in tokens])
    writer.add_bos_token_id(config["bos_token_id"])
    writer.add_eos_token_id(config["eos_token_id"])
    writer.add_add_bos_token(False)


def convert(folder, target):
    config = json.loads((folder / "config.json").read_bytes())
    writer = gguf.GGUFWriter(target, "llama")
    describe(writer, config, json.loads((folder / "tokenizer.json").read_bytes()))
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config["num_hidden_layers"])
    heads = {"q_proj": config["num_attention_heads"], "k_proj": config["num_key_value_heads"]}
    kinds = gguf.GGMLQuantizationType
    for name, weight in tensors(folder / "model.safetensors"):
        # llama.cpp rotates neighbouring rows, where the original pairs the halves of a head.
        if count := heads.get(name.split(".")[-2]):
            halves = weight.reshape(count, 2, -1, weight.shape[1])
            weight = halves.swapaxes(1, 2).reshape(weight.shape)
        kind = kinds.F32 if weight.ndim == 1 else kinds.Q8_0 if "embed" in name else kinds.Q4_0
        renamed = names.get_name(name, try_suffixes=(".weight",))
        writer.add_tensor(renamed, gguf.quants.quantize(weight, kind), raw_dtype=kind)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def prepared():
    target = CACHE / "smollm2-1.7b-instruct-q4_0.gguf"
    if not target.exists():
        wanted = ["config.json", "tokenizer.json", "model.safetensors"]
        folder = Path(snapshot_download(MODEL, allow_patterns=wanted))
        CACHE.mkdir(parents=True, exist_ok=True)
        partial = target.with_suffix(".partial")
        convert(folder, partial)
        partial.replace(target)
    return target


def serve(port):
    options = xllamacpp.CommonParams()
    options.model.path = str(prepared())
    options.hostnames, options.port = ["127.0.0.1"], port
    # A slot each for orchestrator and thread, so that neither evicts the other's prompt.
    options.n_ctx, options.n_parallel = 8192, 2
    options.cpuparams.n_threads = options.cpuparams_batch.n_threads = 1
    options.sampling.temp = 0
    options.use_jinja, options.chat_template = True, TEMPLATE.read_text()
    server = xllamacpp.Server(options)
    print(f"Serving at {server.listening_address}", flush=True)
    threading.Event().wait()


if __name__ == "__main__":
    serve(int(sys.argv[1]) if sys.argv[1:] else 8080)
