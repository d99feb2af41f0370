"""llama-cpp-python in a supervised child process, the worker.

A sequence is one turn's tokens in the cache, and a cell is the room for one token. Each step makes
a token for every running leg, and reads a part of the shortest waiting prompt beside them. A probe
runs on a fork, which is a copy of its turn's sequence.

    source, engine, seat, child       the proxy's side: start the worker and carry messages
    worker, runner                    obey commands, decode one batch, send its tokens
    scheduler                         who is in the context, and whose tokens come next
    cache, cells, shelf, checkpoints  the best start for a prompt, and `--cache-ram`
    generation, sampler               one leg's tokens, and its end
    model, memory, batch, projector   llama.cpp's C interface
"""
