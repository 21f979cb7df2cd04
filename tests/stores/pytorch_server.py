"""Serves PyTorch's store on loopback, until allfold's client says goodbye."""

import socket

from torch.distributed import TCPStore

# Left to itself, PyTorch would listen on every interface.
listener = socket.create_server(("127.0.0.1", 0))
port = listener.getsockname()[1]
store = TCPStore("127.0.0.1", port, is_master=True, master_listen_fd=listener.detach())
store.set("from pytorch", "hello")
print(f"port={port}", flush=True)
assert store.get("from allfold") == b"goodbye"
