"""A web server on loopback, for tests of downloads."""

import threading
from contextlib import contextmanager
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer


@contextmanager
def serve(folder):
    """Yield the folder's address, and the list of the paths that have been fetched."""
    fetched = []

    class Handler(SimpleHTTPRequestHandler):
        def log_message(self, *_):
            fetched.append(self.path)

    with ThreadingHTTPServer(("127.0.0.1", 0), partial(Handler, directory=folder)) as server:
        thread = threading.Thread(target=server.serve_forever, args=(0.01,))
        thread.start()
        try:
            yield f"http://127.0.0.1:{server.server_port}/", fetched
        finally:
            server.shutdown()
            thread.join()
