# Any base with python3 (3.11 or later), its venv module, and glibc. One without apt must have ip, tc and nft already,
# or the agent cannot enforce.
ARG BASE=python:3.13-slim

FROM ${BASE} AS build
COPY requirements/runtime.txt requirements/build.txt /src/
RUN python3 -m venv /tools && /tools/bin/pip install --no-cache-dir --require-hashes -r /src/build.txt \
 && python3 -m venv --without-pip /opt/berth \
 && /tools/bin/pip --python /opt/berth/bin/python install --no-cache-dir --require-hashes -r /src/runtime.txt
COPY pyproject.toml hatch_build.py README.md /src/
COPY webhook /src/webhook
RUN cd /src && /tools/bin/hatchling build --target wheel \
 && /tools/bin/pip --python /opt/berth/bin/python install --no-cache-dir --no-deps dist/*.whl

FROM ${BASE}
RUN if command -v apt-get; then apt-get update \
 && apt-get install -y --no-install-recommends iproute2 nftables && rm -rf /var/lib/apt/lists/*; fi
COPY --from=build /opt/berth /opt/berth
ENV PATH=/opt/berth/bin:/usr/local/bin:/usr/bin:/bin:/usr/sbin:/sbin PYTHONDONTWRITEBYTECODE=1
# `make docs` writes the version.
LABEL org.opencontainers.image.title="berth" org.opencontainers.image.version="0.4.0"
USER 65532:65532
EXPOSE 8443 8444 8080
ENTRYPOINT ["berth"]
CMD ["serve"]
