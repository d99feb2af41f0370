#!/usr/bin/env bash
# Installs vLLM, SGLang and Ollama into $CACHE for `make test-servers`. Nothing is installed twice.
set -euo pipefail

# The official wheels depend on these for a GPU, and the tests bring kernels of their own.
unwanted='extra ==|^(torch|nvidia|cuda|nvshmem|nvtx|pynv|flashinfer|tilelang|quack|humming'
unwanted+='|tokenspeed|fastsafetensors|instanttensor|sgl-|sglang-kernel|tml-|timm|py-spy'
unwanted+='|modelscope|datasets|outlines==)'

# Arguments: the package, its version, and further requirements.
wheel() {
  local name=$1 version=$2 venv="$CACHE/$1-$2"
  shift 2
  [ ! -e "$venv/installed" ] || return 0
  echo "Installing $name $version, once. It takes about 3 GB."
  "$PYTHON" -m venv --clear "$venv"
  "$venv/bin/pip" install --quiet --no-compile torch==2.13.0 uv
  local install=("$venv/bin/uv" pip install --quiet --python "$venv")
  "${install[@]}" --no-deps "$name==$version"
  "$venv/bin/python" -c "import importlib.metadata as m; print(*m.requires('$name'), sep='\n')" |
    grep -viE "$unwanted" >"$venv/requirements.txt"
  "${install[@]}" --requirements "$venv/requirements.txt" "$@"
  [ "$version" = 0.32.0 ] || "${install[@]}" --no-deps torchvision==0.28.0
  touch "$venv/installed"
}

mkdir -p "$CACHE"
wheel vllm 0.32.0 vllm-router==0.1.17
wheel vllm 0.36.0
wheel sglang 1.0.1 dill sglang-router==0.3.2
if [ ! -x "$CACHE/ollama-0.24.0/bin/ollama" ]; then
  echo "Installing Ollama 0.24.0 from conda-forge, once."
  micromamba create --quiet --yes --prefix "$CACHE/ollama-0.24.0" -c conda-forge 'ollama=0.24.0=cpu*'
fi
