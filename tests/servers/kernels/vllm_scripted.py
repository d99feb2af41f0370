"""Run vLLM 0.36 on a CPU, for tests. This file stands in for the `vllm` command.

Its kernels cannot be replaced as easily as those of 0.32, so the worker reads a puppet's script off
its weights. The server, the scheduler, the cache and the grammars are vLLM's own.
"""

import numpy as np
import torch
from safetensors.numpy import load_file
from vllm import triton_utils
from vllm.platforms.cpu import CpuPlatform

CODE, IS_TRIGGER = 80, 161
_check = CpuPlatform.check_and_update_config.__func__


def _check_as_if_with_triton(cls, config):
    had, triton_utils.HAS_TRITON = triton_utils.HAS_TRITON, True
    try:
        _check(cls, config)
    finally:
        triton_utils.HAS_TRITON = had


CpuPlatform.check_and_update_config = classmethod(_check_as_if_with_triton)
CpuPlatform.uses_standalone_cpu_model_runner = classmethod(lambda cls: True)

if __name__ == "__main__":
    from vllm.entrypoints.cli.main import main

    main()
elif __name__ == "vllm_scripted":
    from vllm.v1.outputs import EMPTY_MODEL_RUNNER_OUTPUT, ModelRunnerOutput
    from vllm.v1.worker.cpu_worker import CPUWorker
    from vllm.v1.worker.worker_base import CompilationTimes

    class Worker(CPUWorker):
        def __init__(self, *args, **options):
            torch.ops._C.init_cpu_memory_env = lambda nodes: None
            super().__init__(*args, **options)
            weights = load_file(self.model_config.model + "/model.safetensors")
            self.successors = weights["model.embed_tokens.weight"]
            self.codes = weights["lm_head.weight"][:, :CODE]
            self.ids, self.due = {}, {}

        def compile_or_warm_up_model(self):
            return CompilationTimes(0, 0)

        def execute_model(self, step):
            new, old = step.scheduled_new_reqs, step.scheduled_cached_reqs
            self.ids |= {each.req_id: list(each.prefill_token_ids) for each in new}
            done = {each.req_id: each.num_computed_tokens for each in new}
            done |= zip(old.req_ids, old.num_computed_tokens, strict=True)
            scheduled = step.num_scheduled_tokens.items()
            self.due = {each: done[each] + n >= len(self.ids[each]) for each, n in scheduled}
            return None if self.due else EMPTY_MODEL_RUNNER_OUTPUT

        def sample_tokens(self, grammars):
            held = grammars.structured_output_request_ids if grammars else ()
            masks = {each: grammars.grammar_bitmask[row] for row, each in enumerate(held)}
            made = [
                [self._next(self.ids[each], masks.get(each))] if due else []
                for each, due in self.due.items()
            ]
            return ModelRunnerOutput(list(self.due), made)

        def _next(self, ids, mask):
            rows = self.successors[np.array(ids) % len(self.successors)]
            start = CODE * rows[:, IS_TRIGGER].any()
            logits = self.codes @ rows[-1, start : start + CODE]
            if mask is not None:
                allowed = np.unpackbits(mask.view(np.uint8), bitorder="little")
                logits[allowed[: len(logits)] == 0] = -1e9
            ids.append(int(logits.argmax()))
            return ids[-1]
