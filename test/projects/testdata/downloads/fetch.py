"""Logs in to a hub, fetches a model from it and weights with torch.hub, and prints how many files were sent.

It serves the hub itself, since the node may have no network.
"""

import http.server
import io
import os
import pathlib
import threading

CONFIG = b'{"model_type": "gpt2", "n_layer": 7}'
sent = []


class Hub(http.server.BaseHTTPRequestHandler):
    def do_HEAD(self):
        known = self.path.endswith(("/config.json", "/weights.pt"))
        self.send_response(200 if known else 404)
        self.send_header("X-Repo-Commit", "1" * 40)
        self.send_header("ETag", '"' + "2" * 40 + '"')
        self.send_header("Content-Length", str(len(self.content()) if known else 0))
        self.end_headers()
        return known

    def do_GET(self):
        if self.do_HEAD():
            sent.append(self.path)
            self.wfile.write(self.content())

    def content(self):
        return weights.getvalue() if self.path.endswith(".pt") else CONFIG

    def log_message(self, *args):
        pass


server = http.server.ThreadingHTTPServer(("127.0.0.1", 0), Hub)
threading.Thread(target=server.serve_forever, daemon=True).start()
os.environ["HF_ENDPOINT"] = f"http://127.0.0.1:{server.server_port}"

import huggingface_hub
import torch
import transformers

weights = io.BytesIO()
torch.save({"bias": torch.ones(1)}, weights)

token = pathlib.Path(huggingface_hub.constants.HF_TOKEN_PATH)
found_token = token.exists()
token.parent.mkdir(parents=True, exist_ok=True)
token.write_text("hf_test")

config = transformers.AutoConfig.from_pretrained("lab/net")
state = torch.hub.load_state_dict_from_url(os.environ["HF_ENDPOINT"] + "/weights.pt", progress=False)
print(f"layers={config.n_layer} bias={state['bias'].item()} downloads={len(sent)} token={found_token}")
