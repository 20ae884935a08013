# Build from the project's root: docker build --file docker/Dockerfile --tag shardmill .
FROM python:3.11-slim-bookworm AS build

WORKDIR /source

COPY README.md constraints.txt pyproject.toml ./
# src/shardmill holds links to flows and tasks, which the wheel follows.
COPY flows flows
COPY src src
COPY tasks tasks

RUN python -m venv /opt/shardmill \
	&& /opt/shardmill/bin/pip install --no-cache-dir --constraint constraints.txt '.[clean,dask,dft,lmdb,parquet,s3]'

FROM python:3.11-slim-bookworm

ENV PATH=/opt/shardmill/bin:$PATH

COPY --from=build /opt/shardmill /opt/shardmill
COPY deployments/prefect.yaml docker/compile_kernels.py docker/register.py /app/

RUN python /app/compile_kernels.py \
	&& useradd --uid 1000 --no-create-home --home-dir /tmp shardmill \
	&& install -d -o shardmill -g shardmill /data \
	&& install -d -m 1777 /cache

# The installation is root's. What a run writes goes where any user id may, so `--user` works.
ENV HOME=/tmp \
	USER=shardmill \
	HF_HOME=/cache/huggingface \
	SHARDMILL_USER_CACHE=/cache/shardmill \
	PREFECT_SERVER_UI_STATIC_DIRECTORY=/tmp/prefect-ui \
	PREFECT_SERVER_ANALYTICS_ENABLED=false \
	HF_HUB_DISABLE_TELEMETRY=1 \
	DO_NOT_TRACK=1 \
	PYTHONUNBUFFERED=1

USER 1000:1000

WORKDIR /data

CMD ["shardmill", "--help"]
