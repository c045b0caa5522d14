"""The server's ends of the sockets through which the program's threads make requests."""

from __future__ import annotations

import contextlib
import itertools
import os
import select
import socket
import struct
import sys

from gpusync.programs.errors import NotModelled
from gpusync.programs.process.protocol import ORDER, Message

_CREDENTIALS = struct.Struct("3i")
_WORD = (1 << 64) - 1
_LONGEST = Message.layout().size


class Ended(Exception):
    """The process is gone."""


def _listening(path: str) -> socket.socket:
    listener = socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET)
    listener.bind(path)
    listener.listen(socket.SOMAXCONN)
    return listener


class Channel:
    """A socket to one of the program's threads, which makes requests and carries out our orders."""

    def __init__(self, ours: socket.socket, number: int) -> None:
        self.socket, self.number = ours, number
        self.pid: int = _CREDENTIALS.unpack(ours.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, 12))[0]

    @property
    def is_closed(self) -> bool:
        """Whether the other end has closed. Use it only on a channel that carries no requests."""
        try:
            return self.socket.fileno() < 0 or not self.socket.recv(1, socket.MSG_PEEK | socket.MSG_DONTWAIT)
        except (BlockingIOError, ConnectionError) as error:
            return isinstance(error, ConnectionError)

    def order(self, function: int, *arguments: int) -> None:
        """Have the thread call a function. If the thread is gone, the next `receive` shows that."""
        words = [word & _WORD for word in arguments] + [0] * (6 - len(arguments))
        with contextlib.suppress(ConnectionError):
            self.socket.send(ORDER.pack(function, *words))

    def receive(self) -> bytes:
        """Empty if the thread is gone."""
        try:
            return self.socket.recv(_LONGEST)
        except ConnectionError:
            return b""

    def call(self, function: int, *arguments: int) -> int:
        self.order(function, *arguments)
        if result := self.receive():
            return int.from_bytes(result, sys.byteorder)
        raise Ended


class Channels:
    """A thread opens its channel by connecting to the lobby, a listening socket in a private folder."""

    def __init__(self, prefix: str) -> None:
        self.numbered: dict[int, Channel] = {}
        self.lobby_path, self.dispatchers_path = f"{prefix}-lobby", f"{prefix}-dispatchers"
        self._lobby, self._dispatchers = _listening(self.lobby_path), _listening(self.dispatchers_path)
        self._by_descriptor: dict[int, Channel] = {}
        self._numbers = itertools.count(1)
        self._poll = select.poll()
        self._poll.register(self._lobby, select.POLLIN)
        self._ready: list[tuple[int, int]] = []

    def receive(self, seconds: float) -> tuple[Channel, bytes] | None:
        """The next message, with ready channels served in turn. None on a timeout, or if a channel closes."""
        while True:
            self._ready = self._ready or self._poll.poll(1000 * seconds)
            if not self._ready:
                return None
            descriptor, _ = self._ready.pop()
            channel = self._by_descriptor.get(descriptor)
            if not channel:
                self._admit(self._lobby)
            elif message := channel.receive():
                return channel, message
            else:
                self._poll.unregister(descriptor)
                del self.numbered[channel.number], self._by_descriptor[descriptor]
                channel.socket.close()
                return None

    def admit_dispatcher(self) -> Channel:
        return self._admit(self._dispatchers)

    def _admit(self, listener: socket.socket) -> Channel:
        try:
            channel = Channel(listener.accept()[0], next(self._numbers))
        except OSError:
            limit = "than this process may open files (ulimit -n)"
            raise NotModelled(f"more threads call the runtime {limit}") from None
        self.numbered[channel.number] = self._by_descriptor[channel.socket.fileno()] = channel
        self._poll.register(channel.socket, select.POLLIN)
        return channel

    def close(self) -> None:
        for listener in (self._lobby, self._dispatchers):
            os.unlink(listener.getsockname())
            listener.close()
        for channel in self.numbered.values():
            channel.socket.close()
