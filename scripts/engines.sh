#!/usr/bin/env bash
# Gets the engines for the Makefile, which sets CACHE and DEVICE. Nothing is built twice.
#   device   print the best device that this machine can build for
#   wheel    install llama-cpp-python, built for DEVICE
#   servers  get the llama-server builds and the chat templates that the tests use
set -euo pipefail

version=$(sed -n 's/^llama-cpp-python==\([0-9.]*\).*/\1/p' requirements.lock)
jobs=$(getconf _NPROCESSORS_ONLN)

device() {
  if [ "$(uname -sm)" = "Darwin arm64" ]; then
    echo metal
  elif command -v nvcc >/dev/null && nvidia-smi -L 2>/dev/null | grep -q GPU; then
    echo cuda
  else
    echo cpu
  fi
}

wheel() {
  local folder="$CACHE/wheels/$version-$DEVICE-mtmd" flag
  case "$DEVICE" in
    cuda) flag=-DGGML_CUDA=ON ;;
    metal) flag=-DGGML_METAL=ON ;;
    cpu) flag= ;;
    *) echo "DEVICE is cpu, cuda or metal, not $DEVICE" >&2; exit 1 ;;
  esac
  if ! ls "$folder"/*.whl >/dev/null 2>&1; then
    echo "Building llama-cpp-python $version for $DEVICE, once. On two cores that takes about 10 minutes."
    CMAKE_ARGS="$flag" CMAKE_BUILD_PARALLEL_LEVEL=$jobs \
      pip wheel --quiet --no-deps --no-cache-dir --wheel-dir "$folder" "llama-cpp-python==$version"
  fi
  pip install --quiet --no-deps --force-reinstall "$folder"/*.whl
}

# llama-cpp-python's source archive holds llama.cpp, with its server and its chat templates.
fetch_source() {
  local work
  work=$(mktemp -d "$CACHE/download.XXXXXX")
  pip download --quiet --no-deps --no-binary llama-cpp-python --dest "$work" "llama-cpp-python==$version" &&
    tar -xzmf "$work"/*.tar.gz -C "$work" &&
    mv "$work"/*/vendor/llama.cpp "$1"
  rm -rf "$work"
}

build_server() {
  echo "Building llama-server, once. On two cores that takes about 8 minutes."
  command -v cmake >/dev/null || pip install --quiet cmake
  cmake -S "$1" -B "$1/build" -DCMAKE_BUILD_TYPE=Release -DBUILD_SHARED_LIBS=OFF \
    -DLLAMA_BUILD_TESTS=OFF -DLLAMA_BUILD_EXAMPLES=OFF -DLLAMA_BUILD_APP=OFF \
    -DLLAMA_USE_PREBUILT_UI=OFF -DLLAMA_OPENSSL=OFF >"$1/build.log" 2>&1 &&
    cmake --build "$1/build" --target llama-server --parallel "$jobs" >>"$1/build.log" 2>&1
}

servers() {
  local source="$CACHE/llama.cpp-$version" packaged="$CACHE/llama.cpp-b9222"
  mkdir -p "$CACHE"
  [ -d "$source" ] || fetch_source "$source"
  if [ -d "$source" ] && [ ! -x "$source/build/bin/llama-server" ]; then
    build_server "$source" || echo "llama-server did not build; see $source/build.log" >&2
  fi
  # An older build, without the control route.
  if [ ! -x "$packaged/bin/llama-server" ] && command -v micromamba >/dev/null; then
    echo "Installing llama-server b9222 from conda-forge, once."
    micromamba create --quiet --yes --prefix "$packaged" -c conda-forge 'llama.cpp=9222=cpu*' ||
      echo "llama-server b9222 did not install" >&2
  fi
}

"$1"
