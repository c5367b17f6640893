"""From objects to rows of OVN's northbound database. Pure."""
