import socket

assert [name for _, name in socket.if_nameindex()] == ["lo"], "run these tests with .ci/applications"
