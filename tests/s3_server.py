"""A real S3 server, SeaweedFS, on loopback."""

import json
import socket
import subprocess
import time
from contextlib import ExitStack, contextmanager, suppress

import httpx

KEY, SECRET = "TESTKEY7QZ4", "test-secret-9f2c"
PORTS = ["master.port", "volume.port", "filer.port", "s3.port"]


def free_ports(count):
    with ExitStack() as stack:
        sockets = [
            stack.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in range(count)
        ]
        return [own.getsockname()[1] for own in sockets]


@contextmanager
def s3_server(program, folder):
    """Yield the variables that reach a server, which makes a bucket on the first write to it."""
    names = [*PORTS, *(f"{name}.grpc" for name in PORTS)]
    ports = dict(zip(names, free_ports(len(names)), strict=True))
    identity = {"name": "test", "credentials": [{"accessKey": KEY, "secretKey": SECRET}]}
    config = folder / "s3.json"
    config.write_text(
        json.dumps({"identities": [{**identity, "actions": ["Admin", "Read", "Write", "List"]}]})
    )
    command = [
        program,
        "server",
        "-s3",
        f"-dir={folder}",
        f"-s3.config={config}",
        "-master.telemetry=false",
    ]
    command += [
        "-ip=127.0.0.1",
        "-ip.bind=127.0.0.1",
        "-s3.ip.bind=127.0.0.1",
        "-s3.port.iceberg=0",
    ]
    command += ["-master.peers=none", "-master.volumeSizeLimitMB=64", "-volume.max=100"]
    command += [f"-{name}={port}" for name, port in ports.items()]
    address = f"http://127.0.0.1:{ports['s3.port']}"
    with (
        (folder / "log").open("w") as log,
        subprocess.Popen(command, stdout=log, stderr=log, cwd=folder) as server,
    ):
        try:
            for _ in range(600):
                with suppress(httpx.TransportError):
                    httpx.get(address, trust_env=False)
                    break
                assert server.poll() is None, (folder / "log").read_text()
                time.sleep(0.1)
            yield {
                "AWS_ENDPOINT_URL": address,
                "AWS_ACCESS_KEY_ID": KEY,
                "AWS_SECRET_ACCESS_KEY": SECRET,
                "AWS_REGION": "us-east-1",
            }
        finally:
            server.kill()
