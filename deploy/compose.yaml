# MODEL=/path/to/model.gguf docker compose -f deploy/compose.yaml up
services:
  llama-server:
    image: ghcr.io/ggml-org/llama.cpp:server
    command: [--model, /model.gguf, --host, 0.0.0.0, --port, "8080"]
    volumes:
      - type: bind
        source: ${MODEL:?set MODEL to the path of a GGUF file}
        target: /model.gguf
        read_only: true
    restart: unless-stopped

  thinkcap:
    build:
      context: ..
      dockerfile: deploy/Dockerfile
    environment:
      THINKCAP_UPSTREAM: http://llama-server:8080
      THINKCAP_BUDGET: ${THINKCAP_BUDGET:-2048}
      THINKCAP_API_KEY: ${THINKCAP_API_KEY:-}
    volumes: ["state:/state"]
    ports: ["127.0.0.1:8090:8090"]
    # So it stops first, and its turns still have an engine.
    depends_on: [llama-server]
    stop_grace_period: 75s
    read_only: true
    cap_drop: [ALL]
    security_opt: ["no-new-privileges:true"]
    restart: unless-stopped

volumes:
  state:
