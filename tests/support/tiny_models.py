"""Tiny checkpoints with random weights. They load in milliseconds and write gibberish."""

import torch
from tokenizers import Tokenizer, decoders, models, pre_tokenizers, processors
from transformers import AutoConfig, AutoModelForCausalLM, PreTrainedTokenizerFast

SMOLLM = "HuggingFaceTB/SmolLM2-135M-Instruct"
CHAT_TEMPLATE = (
    "{{ bos_token }}{% for m in messages %}<|start|>{{ m.role }}\n{{ m.content }}<|end|>\n"
    "{% endfor %}{% if add_generation_prompt %}<|start|>assistant\n{% endif %}"
)
_SPECIAL = ["<pad>", "<s>", "</s>", "<|start|>", "<|end|>", "<think>", "</think>"]
PAD, BOS, EOS, START, END, THINK, END_THINK = range(len(_SPECIAL))


def make_tokenizer(template=CHAT_TEMPLATE):
    """One token for each byte. Like Llama's, it adds a BOS unless told not to."""
    tokens = [*_SPECIAL, *sorted(pre_tokenizers.ByteLevel.alphabet())]
    core = Tokenizer(models.BPE({token: id for id, token in enumerate(tokens)}, []))
    core.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    core.decoder = decoders.ByteLevel()
    core.post_processor = processors.TemplateProcessing("<s> $A", special_tokens=[("<s>", BOS)])
    core.add_special_tokens(_SPECIAL)
    return PreTrainedTokenizerFast(
        tokenizer_object=core,
        bos_token="<s>",
        eos_token="</s>",
        pad_token="<pad>",
        chat_template=template,
    )


def make_checkpoint(folder, architecture="llama", *, seed=0, template=CHAT_TEMPLATE, **config):
    """Save a two-layer float32 chat model, and return its folder as a model spec."""
    tokenizer = make_tokenizer(template)
    defaults = {
        "vocab_size": len(tokenizer),
        "hidden_size": 32,
        "intermediate_size": 64,
        "num_hidden_layers": 2,
        "num_attention_heads": 4,
        "num_key_value_heads": 2,
        "head_dim": 8,
        "max_position_embeddings": 8192,
        # Large enough that every token of the context changes the reply.
        "initializer_range": 0.3,
        "tie_word_embeddings": False,
        "pad_token_id": PAD,
        "bos_token_id": BOS,
        "eos_token_id": END,
    }
    settings = {key: value for key, value in (defaults | config).items() if value is not ...}
    torch.manual_seed(seed)
    model = AutoModelForCausalLM.from_config(AutoConfig.for_model(architecture, **settings))
    model.save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    return str(folder)


def make_adapter(folder, base, *, seed=0, **config):
    """Save a LoRA adapter with random, non-zero weights, and return its folder as a model spec."""
    from peft import LoraConfig, get_peft_model

    defaults = {"r": 4, "target_modules": ["q_proj", "v_proj"], "init_lora_weights": False}
    torch.manual_seed(seed)
    model = AutoModelForCausalLM.from_pretrained(base)
    lora = LoraConfig(task_type="CAUSAL_LM", **defaults | config)
    get_peft_model(model, lora).save_pretrained(folder)
    return str(folder)
