# A lab's lake on one machine. docs/how-to/operations.md lists the variables for deploy/.env.
name: spikelake

x-spikelake: &spikelake
  build: { context: .., dockerfile: deploy/Dockerfile }
  restart: unless-stopped
  init: true
  # Workers read the lab's files themselves, so all see them at one path.
  volumes: ["${LAB_FOLDER:?the folder of spikelake.toml and the recordings}:/lab:ro"]
  environment: &lake
    SPIKELAKE_LAKE: s3://lakes/lab
    AWS_ENDPOINT_URL: http://s3:8333
    AWS_REGION: us-east-1
    AWS_ACCESS_KEY_ID: &key ${S3_KEY:?choose one}
    AWS_SECRET_ACCESS_KEY: &secret ${S3_SECRET:?choose one}

services:
  postgres:
    image: postgres:17
    restart: unless-stopped
    environment:
      POSTGRES_USER: prefect
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:?choose one of letters and digits}
    volumes: ["postgres:/var/lib/postgresql/data"]
    healthcheck:
      test: [CMD, pg_isready, --host, 127.0.0.1, --username, prefect]
      interval: 5s

  prefect:
    <<: *spikelake
    command: prefect server start --host 0.0.0.0 --port 4200
    volumes: []
    environment:
      PREFECT_SERVER_DATABASE_CONNECTION_URL: postgresql+asyncpg://prefect:${POSTGRES_PASSWORD:?}@postgres:5432/prefect
      PREFECT_SERVER_API_AUTH_STRING: &login keeper:${PREFECT_PASSWORD:?choose one}
      PREFECT_SERVER_UI_API_URL: http://127.0.0.1:4200/api
    ports: ["127.0.0.1:4200:4200"]
    depends_on: { postgres: { condition: service_healthy } }
    healthcheck:
      test: [CMD, python, -c, "import httpx; httpx.get('http://127.0.0.1:4200/api/health')"]
      interval: 10s
      start_period: 2m

  s3:
    image: chrislusf/seaweedfs:4.18
    restart: unless-stopped
    # Only the S3 gateway asks for a password, so the other parts stay inside the container.
    entrypoint: weed
    command: >-
      server -s3 -dir=/data -ip=127.0.0.1 -ip.bind=127.0.0.1 -s3.ip.bind=0.0.0.0
      -s3.port=8333 -s3.port.iceberg=0 -master.telemetry=false -master.peers=none
      -master.volumeSizeLimitMB=1024 -volume.max=0
    environment: { AWS_ACCESS_KEY_ID: *key, AWS_SECRET_ACCESS_KEY: *secret }
    volumes: ["s3:/data"]
    ports: ["127.0.0.1:8333:8333"]

  # SeaweedFS makes a bucket on the first write to it.
  bucket:
    <<: *spikelake
    restart: on-failure
    command: [python, -c, "import obstore; obstore.store.S3Store('lakes').put('made', b'1')"]
    environment: { <<: *lake, AWS_ALLOW_HTTP: "true" }
    depends_on: [s3]

  # Dask runs whatever code it is sent, so its ports are not published.
  dask-scheduler:
    <<: *spikelake
    command: dask scheduler --host 0.0.0.0 --port 8786 --no-dashboard --dashboard-address 127.0.0.1:0

  dask-worker:
    <<: *spikelake
    command: dask worker tcp://dask-scheduler:8786 --nthreads 4 --no-dashboard --dashboard-address 127.0.0.1:0
    deploy: { replicas: 2 }
    depends_on: [dask-scheduler]

  schedule:
    <<: *spikelake
    command: spikelake schedule /lab/spikelake.toml --scheduler tcp://dask-scheduler:8786
    environment:
      <<: *lake
      PREFECT_API_URL: http://prefect:4200/api
      PREFECT_API_AUTH_STRING: *login
    depends_on:
      bucket: { condition: service_completed_successfully }
      prefect: { condition: service_healthy }
      dask-worker: { condition: service_started }

  web:
    <<: *spikelake
    command: spikelake serve --host 0.0.0.0 --port 8000
    volumes: []
    environment: { <<: *lake, SPIKELAKE_TOKEN: "${WEB_TOKEN:?choose one}" }
    ports: ["127.0.0.1:8000:8000"]
    depends_on: [schedule]

volumes:
  postgres:
  s3:
