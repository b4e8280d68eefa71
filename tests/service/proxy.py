"""nginx on loopback, with the configuration that docs/service.md gives."""

import os
import re
import shutil
import socket
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

from tests.service.serving import until
from tests.support import REPOSITORY

PLACES = os.pathsep.join([os.environ["PATH"], "/usr/sbin", str(Path(sys.executable).parent)])
CERTIFICATE = (
    "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:prime256v1 -nodes -subj /CN=localhost "
    "-keyout key.pem -out fullchain.pem"
)


@contextmanager
def behind_nginx(service, folder):
    """Gives the service's address with HTTPS, under the prefix /ai."""
    nginx = shutil.which("nginx", path=PLACES)
    assert nginx, "There is no nginx. `make test` fetches it."
    subprocess.run(CERTIFICATE.split(), cwd=folder, check=True, capture_output=True)
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    docs = (REPOSITORY / "docs/service.md").read_text("utf-8")
    server = re.search(r"(?s)```nginx\n(.*?)```", docs)[1]
    for documented, here in {
        "listen 443": f"listen 127.0.0.1:{port}",
        "/etc/ssl/grader": str(folder),
        "location / ": "location /ai/ ",
        "http://127.0.0.1:8000": service.url,
    }.items():
        assert documented in server
        server = server.replace(documented, here)
    kinds = ("client_body", "proxy", "fastcgi", "uwsgi", "scgi")
    scratch = "".join(f"{kind}_temp_path {kind}; " for kind in kinds)
    (folder / "nginx.conf").write_text(
        "daemon off; master_process off; pid nginx.pid; events {}\n"
        f"http {{ access_log access.log; {scratch}\n{server}}}"
    )
    with subprocess.Popen([nginx, "-p", folder, "-c", "nginx.conf", "-e", "stderr"]) as process:
        try:
            until(lambda: (folder / "nginx.pid").exists() or process.poll() is not None)
            assert process.poll() is None
            yield f"https://127.0.0.1:{port}/ai"
        finally:
            process.terminate()
