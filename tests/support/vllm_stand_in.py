"""Stands in for vLLM 0.35 where there is no GPU.

It takes only arguments that the real one has, keeps its traps (16 tokens by default, a step that
blocks when idle, adapters that silently match nothing), and writes its replies with transformers.
"""

import enum
import os
import re
from dataclasses import dataclass, field
from types import SimpleNamespace

import torch
from peft import PeftModel
from transformers import AutoModelForCausalLM


class RequestOutputKind(enum.Enum):
    CUMULATIVE = 0
    DELTA = 1
    FINAL_ONLY = 2


@dataclass(kw_only=True)
class StructuredOutputsParams:
    regex: str


@dataclass(kw_only=True)
class SamplingParams:
    max_tokens: int = 16
    temperature: float = 1.0
    top_p: float = 1.0
    top_k: int = 0
    repetition_penalty: float = 1.0
    seed: int | None = None
    logprobs: int | None = None
    stop_token_ids: list[int] = field(default_factory=list)
    structured_outputs: StructuredOutputsParams | None = None
    detokenize: bool = True
    output_kind: RequestOutputKind = RequestOutputKind.CUMULATIVE


@dataclass
class LoRARequest:
    lora_name: str
    lora_int_id: int
    lora_path: str


class LLM:
    memory = 10_000
    """The longest sequence that fits."""
    applies_adapters = True
    scripted = None
    """A finish reason and tokens, to return instead of the model's."""

    def __init__(
        self,
        model,
        *,
        tokenizer,
        dtype,
        trust_remote_code,
        tensor_parallel_size,
        max_model_len,
        enable_prefix_caching,
        generation_config,
        enable_lora=False,
        max_lora_rank=16,
    ):
        assert isinstance(model, str)
        assert isinstance(tokenizer, str)
        assert max_lora_rank in (1, 8, 16, 32, 64, 128, 256, 320, 512)
        assert (max_model_len, enable_prefix_caching, generation_config) == (-1, True, "vllm")
        self.gpus = (os.environ.get("CUDA_VISIBLE_DEVICES"), tensor_parallel_size)
        self.load = lambda: AutoModelForCausalLM.from_pretrained(model, dtype=dtype)
        self.max_lora_rank = max_lora_rank if enable_lora else 0
        self.llm_engine = _Engine(self)

    def generate(self, prompts, sampling_params, *, use_tqdm, lora_request):
        return [self.complete("0", prompt, sampling_params, lora_request) for prompt in prompts]

    def complete(self, request_id, prompt, params, lora):
        model = self.load()
        if lora and self.applies_adapters:
            model = PeftModel.from_pretrained(model, lora.lora_path)
            assert model.peft_config["default"].r <= self.max_lora_rank
        ids, written, logprob, reason = prompt["prompt_token_ids"], [], 0.0, "length"
        while len(written) < params.max_tokens and reason == "length":
            best = model(torch.tensor([ids + written])).logits[0, -1].log_softmax(0).max(0)
            written.append(best.indices.item())
            logprob += best.values.item()
            reason = "stop" if written[-1] in params.stop_token_ids else reason
        reason, written = self.scripted or (reason, written)
        completion = SimpleNamespace(
            token_ids=written,
            finish_reason=reason,
            cumulative_logprob=None if params.logprobs is None else logprob,
        )
        return SimpleNamespace(request_id=request_id, finished=True, outputs=[completion])


class _Engine:
    def __init__(self, llm):
        self.model_config = SimpleNamespace(max_model_len=llm.memory)
        self.seen = []
        self._llm, self._pending = llm, []

    def add_request(self, request_id, prompt, params, arrival_time=None, lora_request=None):
        assert isinstance(request_id, str)
        assert len(prompt["prompt_token_ids"]) < self.model_config.max_model_len
        if params.structured_outputs:
            re.compile(params.structured_outputs.regex)
        self.seen.append(params)
        self._pending.append((request_id, prompt, params, lora_request))
        return f"{request_id}-internal"

    def step(self):
        assert self._pending, "the real engine would block here"
        return [self._llm.complete(*self._pending.pop())]
