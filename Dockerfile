# The full image has a C++ compiler, which pycld2 needs on ARM64.
FROM python:3.13 AS build
WORKDIR /source
COPY pyproject.toml requirements.lock README.md ./
COPY app app
COPY kernels kernels
COPY workers workers
COPY src src
RUN python -m venv /opt/eigenstream \
    && /opt/eigenstream/bin/pip install --no-cache-dir --constraint requirements.lock .

FROM python:3.13-slim
# A published port reaches only a service that listens on every address, so EIGENSTREAM_API_KEY is required.
ENV PATH=/opt/eigenstream/bin:$PATH \
    NUMBA_CACHE_DIR=/var/cache/eigenstream \
    EIGENSTREAM_DATA_DIR=/data \
    EIGENSTREAM_HOST=0.0.0.0 \
    EIGENSTREAM_PORT=8000
COPY --from=build /opt/eigenstream /opt/eigenstream
RUN useradd --uid 10001 eigenstream \
    && install --directory --owner eigenstream /data "$NUMBA_CACHE_DIR"
USER 10001
# Another processor compiles its own kernels: into this cache, or on a read-only root into /data.
RUN python -c "from eigenstream.runtime.precompilation import compile_kernels; compile_kernels()"
VOLUME /data
EXPOSE 8000
# The service ignores a port of the form tcp://HOST:PORT, which a linked container's name can set.
HEALTHCHECK --interval=10s --start-period=60s CMD \
    case "$EIGENSTREAM_PORT" in tcp://*) port=8000 ;; *) port=$EIGENSTREAM_PORT ;; esac; \
    python -c "import urllib.request as web; web.urlopen('http://127.0.0.1:$port/readyz')"
ENTRYPOINT ["eigenstream"]
CMD ["serve"]
