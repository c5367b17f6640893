"""DNSZones, DNSRecords, and the names of Machines."""
