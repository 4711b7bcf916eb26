"""Hosts in network namespaces, joined by a bridge that has no way out of the machine."""

import uuid
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass

from rigs import call

_HIDE_THEN_RUN = 'mount -t tmpfs hidden "$1" && shift && exec "$@"'


@dataclass(frozen=True)
class Host:
    namespace: str
    address: str

    def command(self, *words, hiding=None):
        """``words`` as run on this host, which sees an empty disk of its own at ``hiding``."""
        hide = ["sh", "-c", _HIDE_THEN_RUN, "sh", hiding] if hiding else []
        return ["ip", "netns", "exec", self.namespace, *hide, *words]


@contextmanager
def network(*names):
    """A `Host` for each name. The machine's own interfaces and routes are not touched."""
    prefix = f"emfs-{uuid.uuid4().hex[:8]}"
    with ExitStack() as stack:

        def namespace(name):
            call("ip", "netns", "add", f"{prefix}-{name}")
            stack.callback(call, "ip", "netns", "delete", f"{prefix}-{name}")
            return f"{prefix}-{name}"

        switch = namespace("switch")
        call("ip", "-n", switch, "link", "add", "bridge0", "up", "type", "bridge")
        hosts = {}
        for number, name in enumerate(names, start=1):
            host = hosts[name] = Host(namespace(name), f"10.77.0.{number}")
            port, peer = f"port{number}", ["peer", "eth0", "netns", host.namespace]
            call("ip", "-n", switch, "link", "add", port, "type", "veth", *peer)
            call("ip", "-n", switch, "link", "set", port, "master", "bridge0", "up")
            call("ip", "-n", host.namespace, "address", "add", f"{host.address}/24", "dev", "eth0")
            for interface in ("eth0", "lo"):
                call("ip", "-n", host.namespace, "link", "set", interface, "up")
        yield hosts
