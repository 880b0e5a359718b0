"""Runs a command in a network namespace of its own, and prints the names that it looked up."""

import fcntl
import socket
import struct
import subprocess
import sys
import threading

SIOCSIFFLAGS = 0x8914

server = socket.socket(socket.AF_INET, socket.SOCK_DGRAM)
fcntl.ioctl(server, SIOCSIFFLAGS, struct.pack("16sH22x", b"lo", 1))
server.bind(("127.0.0.1", 53))
heard = set()


def serve():
    while True:
        query, client = server.recvfrom(512)
        labels, rest = [], query[12:]
        while rest[0]:
            labels.append(rest[1 : 1 + rest[0]].decode())
            rest = rest[1 + rest[0] :]
        heard.add(".".join(labels))
        # No such name, by RFC 1035.
        server.sendto(query[:2] + b"\x81\x83" + query[4:], client)


threading.Thread(target=serve, daemon=True).start()
subprocess.run(sys.argv[1:], check=True)
print(*sorted(heard))
