"""Arrays in, arrays out: no files, no scheduler, no coordinates."""
