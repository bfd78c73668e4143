"""Encoders with random weights, saved as each library publishes them."""

import json

import numpy as np
import open_clip
import pandas as pd
import safetensors.torch
import timm
import tokenizers
import torch
import transformers

WORDS = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "good", "bad", *(f"w{n}" for n in range(30))]


def save_timm(folder, name="test_vit"):
    torch.manual_seed(0)
    timm.models._hub.save_for_hf(timm.create_model(name), folder, safe_serialization=True)


def save_open_clip(folder):
    torch.manual_seed(0)
    vision = {"image_size": 32, "layers": 1, "width": 64, "patch_size": 8}
    text = {"context_length": 4, "vocab_size": 9, "width": 8, "heads": 1, "layers": 1}
    config = {"embed_dim": 24, "vision_cfg": vision, "text_cfg": text}
    folder.mkdir(parents=True)
    preprocess = {"mean": [0.2, 0.3, 0.4], "std": [0.5, 0.4, 0.3]}
    described = {"model_cfg": config, "preprocess_cfg": preprocess}
    (folder / "open_clip_config.json").write_text(json.dumps(described))
    safetensors.torch.save_model(open_clip.CLIP(**config), folder / "open_clip_model.safetensors")


def save_sentences(folder):
    torch.manual_seed(0)
    vocabulary = {word: at for at, word in enumerate(WORDS)}
    core = tokenizers.Tokenizer(tokenizers.models.WordLevel(vocabulary, "[UNK]"))
    core.pre_tokenizer = tokenizers.pre_tokenizers.Whitespace()
    core.post_processor = tokenizers.processors.BertProcessing(("[SEP]", 3), ("[CLS]", 2))
    transformers.PreTrainedTokenizerFast(
        tokenizer_object=core, pad_token="[PAD]", model_max_length=16
    ).save_pretrained(folder)
    sizes = {"hidden_size": 32, "intermediate_size": 64, "max_position_embeddings": 16}
    config = transformers.BertConfig(
        vocab_size=len(WORDS), num_hidden_layers=2, num_attention_heads=2, **sizes
    )
    transformers.BertModel(config).save_pretrained(folder)


def reviews(seed, rows=60):
    """Texts of mixed lengths, each with `good` or `bad` three times at its end."""
    rng = np.random.default_rng(seed)
    labels = rng.choice(["good", "bad"], rows)
    texts = [" ".join([*rng.choice(WORDS[6:], rng.integers(3, 20)), *[w] * 3]) for w in labels]
    return pd.DataFrame({"review": texts, "label": labels})
