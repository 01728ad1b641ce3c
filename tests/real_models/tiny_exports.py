"""Exports tiny language models with seeded weights, each by a tool that people export them with.

Usage: python tiny_exports.py TOOL FOLDER

TOOL is `builder` (onnxruntime-genai's), `torch` or `optimum`. Each model becomes FOLDER/NAME.onnx.
Optimum needs the packages in optimum_requirements.txt, which the other two must not see.
"""

import shutil
import sys
import tempfile
from pathlib import Path

import onnx
import torch
import transformers

WINDOW = 6
SIZES = {
    # The builder takes any projection of this width for the last.
    "vocab_size": 96,
    "hidden_size": 128,
    "intermediate_size": 192,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "max_position_embeddings": 128,
    "bos_token_id": 1,
    "eos_token_id": 2,
    "pad_token_id": 0,
    "tie_word_embeddings": False,
}
GROUPED = SIZES | {"num_key_value_heads": 2}
SLIDING = GROUPED | {
    "head_dim": 32,
    "sliding_window": WINDOW,
    "layer_types": ["sliding_attention", "full_attention"],
}
LONG_ROPE = {
    "type": "longrope",
    "short_factor": [1.0] * 16,
    "long_factor": [1 + index / 4 for index in range(16)],
}
DECODERS = {
    "llama": ("llama", GROUPED),
    "qwen3": ("qwen3", GROUPED | {"head_dim": 64}),
    "gemma3": ("gemma3_text", SLIDING | {"num_key_value_heads": 1, "query_pre_attn_scalar": 32}),
    "phi2": ("phi", SIZES | {"partial_rotary_factor": 0.5}),
    "phi3": ("phi3", GROUPED | {"original_max_position_embeddings": 128}),
    "phi3-long": (
        "phi3",
        GROUPED | {"original_max_position_embeddings": 16, "rope_scaling": LONG_ROPE},
    ),
    "gpt-oss": ("gpt_oss", SLIDING | {"num_local_experts": 4, "num_experts_per_tok": 2}),
}
WHISPER = {
    "vocab_size": 96,
    "d_model": 64,
    "encoder_layers": 1,
    "decoder_layers": 2,
    "encoder_attention_heads": 2,
    "decoder_attention_heads": 2,
    "encoder_ffn_dim": 96,
    "decoder_ffn_dim": 96,
    "max_target_positions": 64,
    "decoder_start_token_id": 1,
    "bos_token_id": 1,
    "eos_token_id": 2,
    "pad_token_id": 0,
    "begin_suppress_tokens": None,
}
T5 = {
    "vocab_size": 96,
    "d_model": 64,
    "d_kv": 16,
    "d_ff": 96,
    "num_layers": 2,
    "num_heads": 4,
    "decoder_start_token_id": 0,
}


def seeded(factory, kind, settings):
    """Return a model whose every weight matters, which the usual zeros and ones would not."""
    torch.manual_seed(0)
    model = factory.from_config(transformers.AutoConfig.for_model(kind, **settings)).eval()
    for parameter in model.parameters():
        noise = torch.randn_like(parameter)
        parameter.data = parameter.data + 0.3 * noise if parameter.ndim == 1 else 0.12 * noise
    return model


def decoder(name):
    return seeded(transformers.AutoModelForCausalLM, *DECODERS[name])


def add_mxfp4_experts(path):
    """The builder quantizes gpt-oss's experts from the 4-bit floats that they are published in."""
    from safetensors.torch import load_file, save_file

    tensors = load_file(path)
    for name in [name for name in tensors if name.endswith(("gate_up_proj", "experts.down_proj"))]:
        experts, inputs, outputs = tensors[name].shape
        blocks = (experts, outputs, inputs // 32)
        tensors[f"{name}_blocks"] = torch.randint(256, (*blocks, 16), dtype=torch.uint8)
        tensors[f"{name}_scales"] = torch.randint(121, 124, blocks, dtype=torch.uint8)
    save_file(tensors, path, {"format": "pt"})


def by_builder(folder, scratch):
    import onnxruntime_genai
    import tokenizers

    sys.path.insert(0, str(Path(onnxruntime_genai.__file__).parent / "models"))
    import builder

    words = tokenizers.Tokenizer(tokenizers.models.WordLevel({"a": 0, "b": 1, "c": 2}, "a"))
    for name in DECODERS:
        source = scratch / name
        decoder(name).save_pretrained(source)
        if name == "gpt-oss":
            add_mxfp4_experts(source / "model.safetensors")
        transformers.PreTrainedTokenizerFast(tokenizer_object=words).save_pretrained(source)
        for precision in ("fp32", "int4"):
            target = scratch / f"{name}-{precision}"
            arguments = (None, str(source), str(target), precision, "cpu", str(scratch / "cache"))
            options = builder.parse_extra_options(*arguments, ["hf_token=false"])
            config = options["hf_details"]["hf_config"]
            if name == "gemma3":  # The builder reads the config of transformers 4.
                rope = config.rope_parameters
                config.rope_local_base_freq = rope["sliding_attention"]["rope_theta"]
                config.rope_parameters = rope["full_attention"]
            builder.create_model(*arguments, **options)
            onnx.save(onnx.load(target / "model.onnx"), folder / f"builder-{target.name}.onnx")


class WithPlainCache(torch.nn.Module):
    def __init__(self, model):
        super().__init__()
        self.model = model

    def forward(self, input_ids, attention_mask, position_ids, past):
        cache = transformers.DynamicCache()
        for layer in range(len(past) // 2):
            cache.update(past[2 * layer], past[2 * layer + 1], layer)
        result = self.model(input_ids, attention_mask, position_ids, cache)
        return result.logits, *(x for layer in cache.layers for x in (layer.keys, layer.values))


def by_torch(folder, _scratch):
    model = WithPlainCache(decoder("llama")).eval()
    parts = [f"{layer}.{part}" for layer in range(2) for part in ("key", "value")]
    tokens = torch.ones(2, 3, dtype=torch.int64)
    past = [torch.zeros(2, 2, 5, 32) for _ in parts]
    batch = {0: "batch"}
    for opset in (18, 23):
        program = torch.onnx.export(
            model,
            (tokens, torch.ones(2, 8, dtype=torch.int64), tokens + 5, past),
            input_names=["input_ids", "attention_mask", "position_ids"]
            + [f"past_key_values.{part}" for part in parts],
            output_names=["logits"] + [f"present.{part}" for part in parts],
            dynamic_shapes=(
                *(batch | {1: axis} for axis in ("tokens", "total", "tokens")),
                [batch | {2: "past"}] * len(parts),
            ),
            opset_version=opset,
        )
        onnx.save(program.model_proto, folder / f"torch-llama-opset{opset}.onnx")
    save_narrower(folder / "torch-llama-opset18.onnx")


def by_optimum(folder, scratch):
    from optimum.exporters.onnx import onnx_export_from_model

    def export(name, model, task, file):
        onnx_export_from_model(model, scratch / name, task=f"{task}-with-past", do_validation=False)
        shutil.copy(scratch / name / file, folder / f"optimum-{name}.onnx")

    for name in ("llama", "qwen3", "gemma3", "phi2"):
        export(name, decoder(name), "text-generation", "model.onnx")
    save_narrower(folder / "optimum-llama.onnx")
    whisper = seeded(transformers.AutoModelForSpeechSeq2Seq, "whisper", WHISPER)
    export("whisper", whisper, "automatic-speech-recognition", "decoder_model_merged.onnx")
    t5 = seeded(transformers.AutoModelForSeq2SeqLM, "t5", T5)
    export("t5", t5, "text2text-generation", "decoder_model_merged.onnx")


def save_narrower(path):
    """Write the variants that are published beside such a file, with ONNX Runtime's tools."""
    from onnxruntime.quantization import quantize_dynamic
    from onnxruntime.quantization.matmul_nbits_quantizer import MatMulNBitsQuantizer
    from onnxruntime.transformers.onnx_model import OnnxModel

    def beside(suffix):
        return str(path.with_stem(f"{path.stem}-{suffix}"))

    def save_float16(model, suffix):
        model = OnnxModel(model)
        model.convert_float_to_float16(use_symbolic_shape_infer=False, keep_io_types=False)
        model.topological_sort()
        onnx.save(model.model, beside(suffix))

    plain = onnx.load(path)
    del plain.graph.value_info[:]
    quantize_dynamic(plain, beside("int8"))
    quantizer = MatMulNBitsQuantizer(onnx.load(path), block_size=32, is_symmetric=True)
    quantizer.process()
    quantizer.model.save_model_to_file(beside("q4"))
    save_float16(onnx.load(path), "fp16")
    save_float16(onnx.load(beside("q4")), "q4f16")


if __name__ == "__main__":
    tools = {"builder": by_builder, "torch": by_torch, "optimum": by_optimum}
    with tempfile.TemporaryDirectory() as temporary:
        tools[sys.argv[1]](Path(sys.argv[2]), Path(temporary))
