# MODEL=/path/to/the/models/folder docker compose -f deploy/compose.vllm.yaml up
services:
  vllm:
    image: vllm/vllm-openai:v0.32.0
    command: [/model, --served-model-name, "${MODEL_NAME:-model}", --enable-prompt-tokens-details]
    # thinkcap reads the tokenizer and the template from the path that vLLM names.
    volumes:
      - &model
        type: bind
        source: ${MODEL:?set MODEL to the folder with the weights and the tokenizer}
        target: /model
        read_only: true
    ipc: host
    deploy:
      resources:
        reservations:
          devices: [{driver: nvidia, count: all, capabilities: [gpu]}]
    restart: unless-stopped

  thinkcap:
    build:
      context: ..
      dockerfile: deploy/Dockerfile
    environment:
      THINKCAP_UPSTREAM: http://vllm:8000
      THINKCAP_BUDGET: ${THINKCAP_BUDGET:-2048}
      THINKCAP_API_KEY: ${THINKCAP_API_KEY:-}
    volumes: [*model, "state:/state"]
    ports: ["127.0.0.1:8090:8090"]
    # So it stops first, and its turns still have an engine.
    depends_on: [vllm]
    stop_grace_period: 75s
    read_only: true
    cap_drop: [ALL]
    security_opt: ["no-new-privileges:true"]
    restart: unless-stopped

volumes:
  state:
