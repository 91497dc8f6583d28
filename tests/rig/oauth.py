"""A loopback stand-in for Microsoft's sign-in service: browser, device code and refresh."""

import base64
import hashlib
import json
import secrets
import ssl
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, urlsplit


def _encoded(claims):
    return base64.urlsafe_b64encode(json.dumps(claims).encode()).decode().rstrip("=")


class OAuth:
    """Signs `user` in at once. Dovecot asks it whose a token is, so `tokens.clear()` revokes."""

    def __init__(self, directory, user):
        self.reset(user)
        service = self

        class Handler(BaseHTTPRequestHandler):
            def do_GET(self):
                url = urlsplit(self.path)
                form = (
                    url.query or self.rfile.read(int(self.headers["Content-Length"] or 0)).decode()
                )
                answer = service._answer(url.path.rpartition("/")[2], dict(parse_qsl(form)))
                body = json.dumps(answer).encode()
                self.send_response(400 if "error" in answer else 200)
                self.send_header("Content-Type", "application/json")
                self.send_header("Content-Length", str(len(body)))
                self.end_headers()
                self.wfile.write(body)

            do_POST = do_GET

            def log_message(self, *_):
                pass

        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        context.load_cert_chain(directory / "cert.pem", directory / "key.pem")
        self._server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
        self._server.socket = context.wrap_socket(self._server.socket, server_side=True)
        self.authority = f"https://127.0.0.1:{self._server.server_port}/tenant"
        threading.Thread(target=self._server.serve_forever, args=(0.02,), daemon=True).start()

    def reset(self, user):
        self.user = user
        self.lifetime = 3600
        self.tokens = {}  # access token: user
        self.refresh_tokens = set()
        self.refusals = []  # error descriptions for the next sign-ins, one each
        self.authorized = {}  # the query of the last request from a browser
        self.grants = []  # the form of each request for a token

    def close(self):
        self._server.shutdown()
        self._server.server_close()

    def issue(self, user):
        token = "token-" + secrets.token_hex(16)
        self.tokens[token] = user
        return token

    def _answer(self, endpoint, form):
        if endpoint == "openid-configuration":
            return {
                "issuer": f"{self.authority}/v2.0",
                "authorization_endpoint": f"{self.authority}/authorize",
                "token_endpoint": f"{self.authority}/token",
                "device_authorization_endpoint": f"{self.authority}/devicecode",
            }
        if endpoint == "devicecode":
            return {
                "device_code": "device",
                "user_code": "ABCD-EFGH",
                "verification_uri": f"{self.authority}/device",
                "expires_in": 900,
                "interval": 1,
                "message": f"Open {self.authority}/device and enter the code ABCD-EFGH.",
            }
        if endpoint == "authorize":  # gives the form that the page would post to the redirect URI
            self.authorized = form
            return {"code": "granted", "state": form["state"]}
        if endpoint == "whose":
            user = self.tokens.get(form.get("token"))
            return {"email": user} if user else {"error": "invalid_token"}
        self.grants.append(form)
        if self.refusals:
            return {"error": "invalid_grant", "error_description": self.refusals.pop(0)}
        if form["grant_type"] == "authorization_code":
            digest = hashlib.sha256(form["code_verifier"].encode()).digest()
            if base64.urlsafe_b64encode(digest).decode()[:-1] != self.authorized["code_challenge"]:
                return {"error": "invalid_grant"}
        if form["grant_type"] == "refresh_token":
            if form["refresh_token"] not in self.refresh_tokens:
                return {"error": "invalid_grant", "error_description": "The grant has expired."}
            self.refresh_tokens.remove(form["refresh_token"])
        self.refresh_tokens.add(refresh := "refresh-" + secrets.token_hex(16))
        now = int(time.time())
        claims = {"iss": f"{self.authority}/v2.0", "aud": form["client_id"], "sub": self.user}
        claims |= {"iat": now, "exp": now + 3600, "preferred_username": self.user}
        if form["grant_type"] == "authorization_code":
            claims["nonce"] = self.authorized["nonce"]
        return {
            "token_type": "Bearer",
            "access_token": self.issue(self.user),
            "refresh_token": refresh,
            "expires_in": self.lifetime,
            "id_token": f"{_encoded({'alg': 'none'})}.{_encoded(claims)}.",
            "client_info": _encoded({"uid": self.user, "utid": "tenant"}),
        }
