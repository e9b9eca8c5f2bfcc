"""Reading and writing Unity's `.demo` files of demonstrations."""
