"""A real S3 server, SeaweedFS, on loopback."""

import json
from contextlib import contextmanager

from obstore.store import S3Store

from tests.processes import answers, free_ports, started, wait_until

KEY, SECRET = "TESTKEY7QZ4", "test-secret-9f2c"
PORTS = ["master.port", "volume.port", "filer.port", "s3.port"]
OPTIONS = """
    -s3 -dir=. -s3.config=s3.json -master.telemetry=false -master.peers=none -s3.port.iceberg=0
    -ip=127.0.0.1 -ip.bind=127.0.0.1 -s3.ip.bind=127.0.0.1
    -master.volumeSizeLimitMB=64 -volume.max=100
"""


@contextmanager
def s3_server(program, folder):
    """Yield the variables that reach a server with the bucket `lakes`."""
    names = [*PORTS, *(f"{name}.grpc" for name in PORTS)]
    ports = dict(zip(names, free_ports(len(names)), strict=True))
    identity = {
        "name": "test",
        "credentials": [{"accessKey": KEY, "secretKey": SECRET}],
        "actions": ["Admin", "Read", "Write", "List"],
    }
    (folder / "s3.json").write_text(json.dumps({"identities": [identity]}))
    command = [program, "server", *OPTIONS.split(), *(f"-{n}={p}" for n, p in ports.items())]
    address = f"http://127.0.0.1:{ports['s3.port']}"
    with started(command, folder / "log") as server:
        wait_until(lambda: answers(address), server)
        # SeaweedFS makes a bucket on the first write to it.
        login = {"endpoint": address, "access_key_id": KEY, "secret_access_key": SECRET}
        S3Store("lakes", client_options={"allow_http": True}, **login).put("first", b"1")
        yield {
            "AWS_ENDPOINT_URL": address,
            "AWS_ACCESS_KEY_ID": KEY,
            "AWS_SECRET_ACCESS_KEY": SECRET,
            "AWS_REGION": "us-east-1",
        }
