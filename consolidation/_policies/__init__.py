"""What is worth remembering: the protocol, and the policies that ship with Arc."""
