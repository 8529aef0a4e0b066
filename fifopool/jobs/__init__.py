"""Jobs in other processes: forked functions, commands and builds."""
