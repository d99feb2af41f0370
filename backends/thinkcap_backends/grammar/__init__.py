"""The constraints on a reply, and the compiler that makes a grammar of them."""
