-- Writes the audit entry that comes before a server's deletion, or that of its disk.

audit(ARGV[1])
