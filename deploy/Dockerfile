# From the repository's root:
#   docker build -f deploy/Dockerfile -t graphmill:cpu .
#   docker build -f deploy/Dockerfile -t graphmill:cuda --build-arg TORCH_INDEX=https://pypi.org/simple .
# PyPI's torch for Linux brings CUDA's libraries, so the host needs only a driver.
FROM python:3.14-slim

# Triton compiles its launcher with gcc. KubeRay's probes use wget, and Ray's launcher rsync and ssh.
RUN apt-get update && apt-get install --yes --no-install-recommends gcc libc6-dev libgomp1 openssh-client rsync wget \
    && rm -rf /var/lib/apt/lists/*

ARG TORCH_INDEX=https://download.pytorch.org/whl/cpu
WORKDIR /opt/graphmill
COPY requirements.lock .
RUN pip install --no-cache-dir --index-url "$TORCH_INDEX" "$(grep '^torch==' requirements.lock)"
COPY pyproject.toml README.md LICENSE ./
COPY api api
COPY common common
COPY deploy deploy
COPY samplers samplers
COPY storage storage
COPY trainer trainer
RUN pip install --no-cache-dir --constraint requirements.lock '.[cluster]' scipy tqdm
# DGL's last wheel is for Python 3.12, and runs on later ones.
RUN pip install --no-cache-dir --no-deps --python-version 3.12 --target /usr/local/lib/python3.*/site-packages dgl==2.1.0

RUN useradd --create-home --uid 1000 graphmill
USER graphmill
WORKDIR /home/graphmill
ENV RAY_USAGE_STATS_ENABLED=0
CMD ["graphmill", "--help"]
