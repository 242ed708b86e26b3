"""A PostgreSQL server in a scratch folder, and a PgBouncer before it, on loopback, for tests and benchmarks."""

import os
import secrets
import shutil
import socket
import subprocess
import tempfile
import time
from contextlib import contextmanager, suppress
from pathlib import Path


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


class Server:
    def __enter__(self):
        found = shutil.which("initdb") or max(Path("/usr/lib/postgresql").glob("*/bin/initdb"), default=None)
        assert found, "PostgreSQL is not installed: run `make test-postgres`"
        self.programs = Path(found).resolve().parent
        self.folder = Path(tempfile.mkdtemp(prefix="hedgecast-postgres-"))
        self.user = "nobody" if os.geteuid() == 0 else None  # The server refuses to run as root.
        self.password = secrets.token_hex(8)
        (self.folder / "password").write_text(self.password)
        if self.user:
            shutil.chown(self.folder, self.user)
        self.port = free_port()
        self.url = f"postgresql://tester:{self.password}@127.0.0.1:{self.port}/postgres"
        self.run("initdb", "--username=tester", "--pwfile=password", "--auth=scram-sha-256", "-E", "UTF8", "--no-sync")
        self.start()
        return self

    def __exit__(self, *_):
        self.crash()
        shutil.rmtree(self.folder)

    def run(self, program, *arguments):
        command = [self.programs / program, "--pgdata=data", *arguments]
        subprocess.run(command, cwd=self.folder, user=self.user, check=True, stdout=subprocess.DEVNULL)

    def start(self):
        options = f"-p {self.port} -c listen_addresses=127.0.0.1 -c unix_socket_directories=''"
        self.run("pg_ctl", "start", "--wait", "--log=log", "-o", options)

    def crash(self):
        self.run("pg_ctl", "stop", "--mode=immediate")

    def new_url(self):
        return f"{self.url}?ledger=test_{secrets.token_hex(6)}"

    @contextmanager
    def pooler(self, connections):
        """The address of a PgBouncer in transaction mode, whose clients all share this many connections."""
        program = shutil.which("pgbouncer", path=f"{os.environ['PATH']}:/usr/sbin")
        assert program, "PgBouncer is not installed: run `make test-postgres`"
        port = free_port()
        (self.folder / "users").write_text(f'"tester" "{self.password}"\n')
        settings = f"""
            [databases]
            postgres = host=127.0.0.1 port={self.port}
            [pgbouncer]
            listen_addr = 127.0.0.1
            listen_port = {port}
            unix_socket_dir =
            auth_type = scram-sha-256
            auth_file = users
            pool_mode = transaction
            default_pool_size = {connections}
        """
        (self.folder / "pooler.ini").write_text(settings)
        with subprocess.Popen([program, "--quiet", "pooler.ini"], cwd=self.folder, user=self.user) as pooler:
            try:
                while pooler.poll() is None:
                    with suppress(ConnectionError), socket.create_connection(("127.0.0.1", port)):
                        break
                    time.sleep(0.02)
                yield self.url.replace(f":{self.port}/", f":{port}/")
            finally:
                pooler.kill()
