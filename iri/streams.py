"""Kubernetes' remote command protocol, which is spoken at the URLs that a runtime hands out."""

# Best first. From v4 on, the outcome is a Status; before, it is the text of an error.
PROTOCOLS = ("v4.channel.k8s.io", "v3.channel.k8s.io", "v2.channel.k8s.io", "channel.k8s.io")
WEBSOCKET_PROTOCOLS = ("v5.channel.k8s.io", PROTOCOLS[0], PROTOCOLS[-1])
# Over WebSocket, each message starts with one of these.
STDIN = b"\0"
STDOUT = b"\1"
OUTCOME = b"\3"
