# Build from the top of the repository: docker build -f deploy/Dockerfile -t spikelake .
FROM python:3.11-slim
COPY pyproject.toml constraints.txt README.md LICENSE /src/
COPY spikelake /src/spikelake
RUN pip install --no-cache-dir --constraint /src/constraints.txt /src \
    && useradd --create-home spikelake
ENV DO_NOT_TRACK=1 \
    PREFECT_SERVER_ANALYTICS_ENABLED=false \
    NUMBA_CACHE_DIR=/home/spikelake/.cache/numba
USER spikelake
WORKDIR /home/spikelake
CMD ["spikelake", "--help"]
