"""Start a Virtuoso server with an empty database on free loopback ports."""

import subprocess
from contextlib import contextmanager

from support.requirements import require_program
from support.server import find_free_port, wait_until

_CONFIGURATION = """
[Database]
DatabaseFile = virtuoso.db
TransactionFile = virtuoso.trx
[Parameters]
ServerPort = 127.0.0.1:{sql_port}
DisableUnixSocket = 1
NumberOfBuffers = 4000
[HTTPServer]
ServerPort = 127.0.0.1:{http_port}
ServerThreads = 4
"""


@contextmanager
def start_virtuoso(directory):
    """Yield the root URL of a server whose files are in `directory`. Its user is dba, with the password dba."""
    command, http_port = [require_program("virtuoso-t"), "+foreground"], find_free_port()
    (directory / "virtuoso.ini").write_text(_CONFIGURATION.format(sql_port=find_free_port(), http_port=http_port))
    log_path = directory / "output.log"
    with log_path.open("w") as log, subprocess.Popen(command, cwd=directory, stdout=log, stderr=log) as process:
        try:
            wait_until(lambda: "Server online" in log_path.read_text() or process.poll() is not None, 180)
            assert process.poll() is None, log_path.read_text()
            yield f"http://127.0.0.1:{http_port}"
        finally:
            process.kill()
