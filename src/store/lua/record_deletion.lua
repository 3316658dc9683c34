-- Writes the audit entry that comes before a server's deletion.

audit(ARGV[1])
