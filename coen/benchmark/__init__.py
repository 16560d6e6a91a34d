"""The class-incremental protocol, on the code that the server learns and answers with."""
