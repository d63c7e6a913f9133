"""A shop whose checkout is behind a password and then a prompt that a person has to approve."""

import hashlib
import secrets
import sys
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import parse_qs

SIGN_IN = '<form method=post action=/password><input aria-label=Password name=password type=password><button>Sign in</button></form>'
PROMPT = '<form method=post action=/approve><button style="position: fixed; inset: 0; width: 100%; font-size: 3em">Approve this sign-in</button></form>'
pending, approved = secrets.token_hex(), secrets.token_hex()


class Shop(BaseHTTPRequestHandler):
    def has(self, session: str) -> bool:
        return session in self.headers.get("cookie", "")

    def do_GET(self) -> None:
        page = Path("index.html").read_text() if self.has(approved) else PROMPT if self.has(pending) else SIGN_IN
        self.send_response(200)
        self.send_header("content-type", "text/html")
        self.end_headers()
        self.wfile.write(page.encode())

    def do_POST(self) -> None:
        form = parse_qs(self.rfile.read(int(self.headers["content-length"])))
        self.send_response(303)
        if hashlib.sha256(form.get(b"password", [b""])[0]).hexdigest() == sys.argv[1]:
            self.send_header("set-cookie", f"session={pending}")
        elif self.path == "/approve" and self.has(pending):
            self.send_header("set-cookie", f"session={approved}")
        self.send_header("location", "/")
        self.end_headers()


ThreadingHTTPServer(("localhost", 8000), Shop).serve_forever()
