"""The cluster-side controllers. The host agent never imports them."""
