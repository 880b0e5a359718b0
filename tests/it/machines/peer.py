"""A server for a sandbox of a network. It returns once it listens, and goes on in the background.

8000 answers HTTP with the server's word and the client's address. 8001 does so on 127.0.0.1 alone.
8002 reads to the end, and then sends it all back. 8003 echoes lines.
"""

import os
import socket
import sys
import threading


def http(client: socket.socket) -> None:
    lines = client.makefile("rb")
    while lines.readline().strip():
        pass
    client.sendall(f"HTTP/1.0 200 OK\r\n\r\n{sys.argv[1]} {client.getpeername()[0]}\n".encode())


def echo_at_end(client: socket.socket) -> None:
    client.sendall(client.makefile("rb").read())


def echo_lines(client: socket.socket) -> None:
    for line in client.makefile("rb"):
        client.sendall(line)


def answer(port: int, client: socket.socket) -> None:
    with client:
        {8002: echo_at_end, 8003: echo_lines}.get(port, http)(client)


def serve(listener: socket.socket) -> None:
    while True:
        client, _ = listener.accept()
        threading.Thread(target=answer, args=[listener.getsockname()[1], client]).start()


addresses = [("", 8000), ("127.0.0.1", 8001), ("", 8002), ("", 8003)]
listeners = [socket.create_server(address, backlog=512) for address in addresses]
if os.fork() == 0:
    for listener in listeners:
        threading.Thread(target=serve, args=[listener]).start()
