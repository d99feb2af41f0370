# The sidecar. From the repository's root: docker build -f deploy/Dockerfile -t thinkcap .
FROM python:3.11-slim AS build
WORKDIR /src
COPY pyproject.toml requirements.lock README.md ./
COPY proxy proxy
COPY backends backends
RUN python -m venv /opt/thinkcap \
    && /opt/thinkcap/bin/pip install --no-cache-dir --only-binary :all: --constraint requirements.lock .

FROM python:3.11-slim
COPY --from=build /opt/thinkcap /opt/thinkcap
RUN install -d -m 700 -o 65532 -g 65532 /state
ENV THINKCAP_HOST=0.0.0.0 THINKCAP_PORT=8090 STATE_DIRECTORY=/state
# In front of vLLM or SGLang, a model that is named on the hub has its tokenizer downloaded.
ENV HF_HOME=/state/hub
USER 65532:65532
VOLUME /state
EXPOSE 8090
HEALTHCHECK --interval=15s --timeout=5s --start-period=15s \
    CMD ["/opt/thinkcap/bin/python", "-c", "import os, urllib.request as web; web.build_opener(web.ProxyHandler({})).open('http://127.0.0.1:' + os.environ['THINKCAP_PORT'] + '/health')"]
ENTRYPOINT ["/opt/thinkcap/bin/thinkcap"]
CMD ["serve"]
