"""Skills: folders of instructions and files that a thread is given when its action needs them."""
